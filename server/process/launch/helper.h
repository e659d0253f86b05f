// The server's connection to a helper process. helper_main.h is the other side.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "client/base/descriptor.h"
#include "server/process/launch/shared_state.h"
#include "server/process/launch/spool_reader.h"

namespace drover::process {

// When this object is destroyed, the process acts as if the server had gone.
// The const methods are thread-safe, and never block.
class Helper {
 public:
  // `generation` is the value of ZygoteKeeper::generation() for the zygote that
  // forked the process, and is not set if an earlier server's did.
  Helper(pid_t pid, Descriptor socket, std::unique_ptr<SharedMemory> memory,
         std::optional<uint64_t> generation);

  pid_t pid() const { return pid_; }
  int socket() const { return socket_.get(); }
  std::optional<uint64_t> generation() const { return generation_; }
  SharedState& state() const { return memory_->state(); }
  const SpoolReader& spool() const { return spool_; }
  SpoolReader& spool() { return spool_; }

  // Says from where on a stream's bytes may not be dropped. The command waits
  // when it gets too far ahead of that.
  void SetNeededFrom(SpoolStream stream, int64_t offset) const;
  // Says whether nobody can take output for now, so that it may pile up.
  void SetAway(bool away) const;

  // Passes on a piece of a streamed standard input. A piece that is not the one
  // that state() asks for is ignored.
  void SendInput(int64_t offset, std::string_view bytes, bool is_last) const;
  // Says that the rest of that input will never come.
  void CutInput() const;

  // Says that no later server will need the command or its result.
  void StopKeeping() const { state().kept = false; }

  // These are for the thread that runs a command.

  bool alive() const { return alive_; }
  void NoteDeath() { alive_ = false; }
  // Makes the helper idle, once the server has finished with its command.
  void Release();

 private:
  void WakeIfWaitingForRoom() const;

  const pid_t pid_;
  const Descriptor socket_;
  const std::unique_ptr<SharedMemory> memory_;
  const std::optional<uint64_t> generation_;
  SpoolReader spool_{*memory_};
  bool alive_ = true;
};

}  // namespace drover::process
