// A helper as one command sees it: the process, and the record that the command
// has there.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "server/process/launch/helper_process.h"
#include "server/process/launch/shared_state.h"
#include "server/process/launch/spool_reader.h"

namespace drover::process {

// The const methods are thread-safe, and never block.
class Helper {
 public:
  Helper(std::shared_ptr<HelperProcess> process, HelperProcess::Record record)
      : process_(std::move(process)), record_(std::move(record)) {}
  // Frees the record, unless its command is still kept. That one is left to the
  // next server.
  ~Helper();

  pid_t pid() const { return process_->pid(); }
  int socket() const { return process_->socket(); }
  SharedState& state() const { return record_.memory->state(); }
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

  HelperProcess& process() { return *process_; }
  HelperProcess::Record& record() { return record_; }
  bool has_small_spool() const;

 private:
  void WakeIfWaitingForRoom() const;

  const std::shared_ptr<HelperProcess> process_;
  HelperProcess::Record record_;
  SpoolReader spool_{*record_.memory};
};

}  // namespace drover::process
