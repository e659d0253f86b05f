// The child process, named drover-scout, that does all I/O on a watched folder.
//
// A thread that is blocked on a dead mount may survive SIGKILL. It then keeps
// its process alive, with the data folder's lock and the ports. So the server
// never touches a watched folder itself. It waits for this child, and can stop
// waiting at any time.
#pragma once

#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "drover/pool/task.h"
#include "server/feeds/folder/wire.pb.h"

namespace drover::feeds {

// The server's handle to the child. The child is this same executable, which a
// constructor function takes over before `main`. Not thread-safe.
class FolderProcess {
 public:
  explicit FolderProcess(wire::ScanOptions scan_options)
      : scan_options_(std::move(scan_options)) {}
  ~FolderProcess() { Stop(); }

  // Sends a request, starting the child if needed, and passes its heartbeats to
  // `context`. Blocks until the child answers or dies, or the task is stopped.
  absl::StatusOr<wire::Reply> Call(wire::Request request,
                                   pool::Context& context);

 private:
  absl::Status Start();
  // Does not wait. The child exits when its socket closes, as it also does if
  // the server dies.
  void Stop();

  const wire::ScanOptions scan_options_;
  // Invalid while there is no child.
  Descriptor socket_;
  pid_t pid_ = 0;
};

}  // namespace drover::feeds
