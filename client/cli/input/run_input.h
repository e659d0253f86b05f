// Passes the standard input of `drover run` to its job.
#pragma once

#include <atomic>
#include <condition_variable>
#include <optional>
#include <stop_token>
#include <thread>

#include "absl/status/status.h"
#include "client/base/mutex.h"
#include "client/cli/input/shared_input.h"
#include "client/cli/input/streamed_input.h"
#include "client/cli/output/console.h"
#include "drover/attachment.h"

namespace drover::cli {

// The input reaches the job in one of three ways: stored in the job, streamed
// through the server (StreamedInput), or as a shared file descriptor
// (SharedInput). This class chooses the way, answers the worker's requests for
// input, and warns the user if the input does not reach the job.
class RunInput {
 public:
  explicit RunInput(Console& console) : console_(console) {}

  // Call this with --stdin. A short input that has already ended is stored in
  // the request's only job. Any other input will be streamed.
  absl::Status PrepareToSend(v1::ScheduleRequest& request);
  // Call this without --stdin. If the server is local, the job is offered the
  // descriptor. The attachment's name must be set in `request`.
  absl::Status PrepareToShare(bool server_is_local,
                              v1::ScheduleRequest& request);

  // Starts the thread that answers the worker's requests for input. The caller
  // must stop that thread before `attachment` is destroyed.
  std::jthread Serve(client::Attachment& attachment);
  // Hands a request for input to that thread. Thread-safe.
  void OnNotice(const v1::AttachmentNotice& notice);

  // Warns if there was input that the job did not get. Call it when a job that
  // ran has finished.
  void Finish();

 private:
  std::optional<v1::AttachmentNotice> AwaitNotice(const std::stop_token& stop);
  v1::InputPiece MakePiece(const v1::AttachmentNotice& notice);
  void WarnNotSent();

  Console& console_;
  // At most one of these two is set.
  std::optional<SharedInput> shared_;
  std::optional<StreamedInput> streamed_;
  // Whether some input may go unsent, and the user has not been warned yet.
  std::atomic<bool> may_warn_ = false;
  // Whether an attempt ran on a worker that could not reach the shared input.
  std::atomic<bool> worker_missed_input_ = false;
  // The attempt that last asked for input.
  int32_t attempt_ = 0;

  Mutex mutex_;
  std::condition_variable_any noticed_;
  // The latest request for input that has not been answered.
  std::optional<v1::AttachmentNotice> notice_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::cli
