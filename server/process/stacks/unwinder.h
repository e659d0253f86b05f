// Walks the native stack of a sleeping thread with libdw, without ptrace. Only
// the unwinder process uses it; see unwinder_main.h.
#pragma once

#include <elfutils/libdwfl.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/process/stacks/memory_map.h"

namespace drover::process {

class Unwinder {
 public:
  // `memory` is a descriptor of /proc/PID/mem. No file below `dead_mount` is
  // opened.
  Unwinder(pid_t pid, int memory, std::string dead_mount);
  Unwinder(const Unwinder&) = delete;
  Unwinder& operator=(const Unwinder&) = delete;
  ~Unwinder() { dwfl_end(session_); }

  // Returns an address within each call, with the innermost first.
  std::vector<uint64_t> Unwind(uint64_t stack_pointer,
                               uint64_t program_counter);

  Dwfl* session() const { return session_; }

 private:
  // /proc gives two registers of a thread, and the frame pointer is not one.
  struct Registers {
    uint64_t stack_pointer = 0;
    uint64_t program_counter = 0;
    std::optional<uint64_t> frame_pointer;
  };

  void ReportModules();
  int OpenModule(const std::string& path) const;
  std::vector<Registers> Walk(const Registers& start);
  std::vector<Registers> WalkWithGuessedFramePointer(Registers start);
  bool CouldHaveCalled(uint64_t return_address, uint64_t callee) const;
  bool IsCode(uint64_t address) const;
  const Mapping* FindMapping(uint64_t address) const;
  std::optional<uint64_t> ReadWord(uint64_t address) const;

  const pid_t pid_;
  const int memory_;
  const std::string dead_mount_;
  const std::vector<Mapping> mappings_;
  Dwfl* session_ = nullptr;
  Registers start_;  // Where the walk that is under way began.
};

}  // namespace drover::process
