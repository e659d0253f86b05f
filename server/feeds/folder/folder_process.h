// A process that touches a watched folder on the server's behalf.
//
// A thread that waits for a dead mount may be beyond SIGKILL, and then keeps
// its process, with the data folder's lock and the ports. So no thread of the
// server touches a watched folder: it waits for a scout, and can always stop
// waiting.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "drover/pool/task.h"
#include "server/feeds/folder/folder_process.pb.h"

namespace drover::feeds {

// A scout is this same program, taken over before `main`. Not thread-safe.
class FolderProcess {
 public:
  explicit FolderProcess(wire::ScanOptions scan_options);
  // Does not wait. The scout ends by itself, as it does if the server dies.
  ~FolderProcess();

  // Starts the process if there is none. Waits, passing its heartbeats on,
  // until it answers or dies or the task is asked to stop.
  absl::StatusOr<wire::Reply> Call(const wire::Request& request,
                                   pool::Context& context);

 private:
  class Connection;

  const wire::ScanOptions scan_options_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace drover::feeds
