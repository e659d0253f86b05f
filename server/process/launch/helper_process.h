// The server's connection to a helper process. helper_main.h is the other side.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "server/process/launch/shared_state.h"

namespace drover::process {

// The process runs one command at a time, but it may also hold the results of
// earlier ones that are not yet durable. So it has several numbered *records*,
// each a SharedState. When this object is destroyed, the process acts as if the
// server had gone.
class HelperProcess {
 public:
  struct Record {
    int32_t number = 0;
    std::unique_ptr<SharedMemory> memory;
    // The process has not been sent this record yet.
    bool is_new = false;
  };

  // `generation` is the value of ZygoteKeeper::generation() for the zygote that
  // forked the process.
  HelperProcess(pid_t pid, Descriptor socket, uint64_t generation = 0)
      : pid_(pid), socket_(std::move(socket)), generation_(generation) {}

  pid_t pid() const { return pid_; }
  int socket() const { return socket_.get(); }
  uint64_t generation() const { return generation_; }

  // These three are thread-safe. If there is no free record and none can be
  // made, TakeRecord returns nothing and sets errno.
  std::optional<Record> TakeRecord();
  void ReturnRecord(Record record);
  bool has_record_to_spare() const;

  // These two are for whoever has taken the process from the idle ones.
  bool alive() const { return alive_; }
  void NoteDeath() { alive_ = false; }

 private:
  const pid_t pid_;
  const Descriptor socket_;
  const uint64_t generation_;
  bool alive_ = true;
  mutable Mutex mutex_;
  int32_t records_made_ DROVER_GUARDED_BY(mutex_) = 0;
  std::vector<Record> free_records_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
