// The standard input of the job of `drover run`.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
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

// Chooses how the input gets to the job, answers the worker's requests for it,
// and says so if it does not get there.
class RunInput {
 public:
  explicit RunInput(Console& console) : console_(console) {}

  // For --stdin. A short input that has ended goes into the request's one job,
  // and any other is streamed.
  absl::Status Send(v1::ScheduleRequest& request);
  // Without --stdin. The request must have its attachment's name.
  absl::Status Share(bool server_is_local, v1::ScheduleRequest& request);

  // Answers notices until the thread is stopped, which must be before the
  // attachment is destroyed.
  std::jthread Serve(client::Attachment& attachment);
  // Thread-safe.
  void OnNotice(const v1::AttachmentNotice& notice);

  // Call it when a job that ran has finished.
  void Finish();

 private:
  std::optional<v1::AttachmentNotice> AwaitNotice(const std::stop_token& stop);
  v1::InputPiece MakePiece(const v1::AttachmentNotice& notice);
  void WarnNotSent();

  Console& console_;
  // At most one of these two is set.
  std::unique_ptr<SharedInput> shared_;
  std::optional<StreamedInput> streamed_;
  // There may be input, and nobody has been told that it is not sent.
  std::atomic<bool> may_warn_ = false;
  // An attempt has run on a worker that could not reach the shared input.
  std::atomic<bool> unreached_ = false;
  int32_t attempt_ = 0;

  Mutex mutex_;
  std::condition_variable_any noticed_;
  std::optional<v1::AttachmentNotice> notice_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::cli
