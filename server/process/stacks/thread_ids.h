// Translates the ids by which a runtime knows its threads.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>

namespace drover::process {

// Returns the id that the process or thread with this folder in /proc has in
// its own pid namespace, or 0 if it has gone.
pid_t IdInOwnNamespace(const std::string& folder);

class ThreadIds {
 public:
  explicit ThreadIds(pid_t pid);

  // Both return the id that the thread has in /proc. FromOwnId takes its id in
  // its own pid namespace, and returns 0 if there is no such thread.
  // FromPthread takes its pthread_t.
  pid_t FromOwnId(uint64_t id) const;
  pid_t FromPthread(uint64_t address) const;

 private:
  const pid_t pid_;
  std::map<uint64_t, pid_t> by_own_id_;
  std::map<uint64_t, pid_t> by_stack_pointer_;
};

}  // namespace drover::process
