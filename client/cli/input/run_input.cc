#include "client/cli/input/run_input.h"

#include <utility>

#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/cli/input/job_spec.h"

namespace drover::cli {

absl::Status RunInput::PrepareToSend(v1::ScheduleRequest& request) {
  // Room for the fields that are added to the request later.
  constexpr size_t kSpareBytes = 256;
  v1::JobSpec& job = *request.mutable_jobs(0);
  // A command's input is awaited only briefly, as it can be streamed. A task
  // may be a handler, which needs its whole payload before it starts.
  std::optional<std::chrono::milliseconds> limit;
  if (job.has_command()) limit = std::chrono::milliseconds(100);
  DROVER_ASSIGN_OR_RETURN(auto input, ReadSomeInput(kMaxJobBytes, limit));
  if (input.ended &&
      request.ByteSizeLong() + input.bytes.size() + kSpareBytes <=
          kMaxJobBytes) {
    SetInput(std::move(input.bytes), job);
    return absl::OkStatus();
  }
  streamed_.emplace(std::move(input));
  request.mutable_defaults()->mutable_attachment()->set_sends_input(true);
  return absl::OkStatus();
}

absl::Status RunInput::PrepareToShare(bool server_is_local,
                                      v1::ScheduleRequest& request) {
  const InputState state = GetStandardInputState();
  may_warn_ = state != InputState::kNone;
  if (!server_is_local && state == InputState::kReady) WarnNotSent();
  if (!server_is_local || !may_warn_) return absl::OkStatus();
  v1::Attachment& attachment =
      *request.mutable_defaults()->mutable_attachment();
  DROVER_RETURN_IF_ERROR(shared_.emplace(attachment.name()).Listen());
  attachment.set_input_socket(shared_->socket_name());
  return absl::OkStatus();
}

std::jthread RunInput::Serve(client::Attachment& attachment) {
  if (!shared_ && !streamed_) return {};
  return std::jthread([this, &attachment](const std::stop_token& stop) {
    while (const auto notice = AwaitNotice(stop)) {
      v1::InputPiece piece = MakePiece(*notice);
      piece.set_job_id(notice->job_id());
      piece.set_attempt(notice->attempt());
      attachment.SendInput(piece, stop).IgnoreError();
    }
  });
}

void RunInput::OnNotice(const v1::AttachmentNotice& notice) {
  if (notice.kind() != v1::AttachmentNotice::INPUT_WANTED) return;
  const MutexLock lock(mutex_);
  notice_ = notice;
  noticed_.notify_one();
}

std::optional<v1::AttachmentNotice> RunInput::AwaitNotice(
    const std::stop_token& stop) {
  MutexLock lock(mutex_);
  noticed_.wait(lock, stop, [this]() DROVER_REQUIRES(mutex_) {
    return notice_.has_value();
  });
  if (stop.stop_requested()) return std::nullopt;
  return std::exchange(notice_, std::nullopt);
}

v1::InputPiece RunInput::MakePiece(const v1::AttachmentNotice& notice) {
  const bool is_first =
      std::exchange(attempt_, notice.attempt()) != notice.attempt();
  if (streamed_) return streamed_->PieceAt(notice.input_offset(), is_first);
  // The input is shared, so a worker asks for it here only if it could not
  // reach the socket.
  v1::InputPiece piece;
  const bool unread = shared_->UseSoFar() == v1::Result::INPUT_USE_UNSPECIFIED;
  if (unread) {
    if (GetStandardInputState() == InputState::kReady) WarnNotSent();
    worker_missed_input_ = true;
    piece.set_end(true);
  } else {
    piece.set_problem(
        "an earlier attempt has read from its standard input, which cannot be "
        "replayed on another machine, so it is not run again");
  }
  return piece;
}

void RunInput::Finish() {
  const bool arrived = shared_ && shared_->taken() && !worker_missed_input_;
  if (!arrived && GetStandardInputState() != InputState::kNone) WarnNotSent();
}

void RunInput::WarnNotSent() {
  if (!may_warn_.exchange(false)) return;
  console_.Say(
      "standard input is not sent, as the job cannot share it from where it "
      "runs; use --stdin to send it, or </dev/null to say that there is none");
}

}  // namespace drover::cli
