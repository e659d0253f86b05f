// The part of Attempt that runs a command, and follows its output.

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <utility>

#include "server/model/failure.h"
#include "server/worker/attempt.h"
#include "server/worker/result.h"
#include "server/worker/saved_values.h"

namespace drover::worker {

using namespace std::chrono_literals;

void Attempt::RunCommand(pool::Context& context) {
  process::CommandResult command_result;
  if (taken_over_ != nullptr) {
    command_result = ResumeCommand(context);
  } else if (const auto command = PrepareCommand(context.slot())) {
    command_result = shared().options.launcher->Run(*command, execution_,
                                                    CallbacksFor(context));
  } else {
    return;
  }
  if (DiedOfStopSignal(command_result)) Interrupt();
  SetCommandResult(command_result, *result_);
  memory_.End(command_result, *result_);
  Save();
  result_->set_stdout_bytes(output_->written(process::StandardStream::kStdout));
  result_->set_stderr_bytes(output_->written(process::StandardStream::kStderr));
}

std::optional<process::Command> Attempt::PrepareCommand(size_t slot) {
  absl::StatusOr<process::Command> command =
      assignment_context_->registry->CommandFor(
          assignment_, {.slot = slot,
                        .gpus = allotment_.gpus,
                        .instance = assignment_context_->instance,
                        .server_address = assignment_context_->server_address});
  if (!command.ok()) {
    SetFailure(v1::Failure::SPAWN_ERROR,
               std::string(command.status().message()), *result_);
    return std::nullopt;
  }
  command->lease = assignment_context_->lease.get();
  command->leftover_limit = shared().options.leftover_limit;
  command->keeping = {.note = NoteForTakeover(slot),
                      .wait_for_server = shared().options.wait_for_takeover};
  if (input_ != nullptr) {
    const absl::Status opened = input_->Open(*command);
    // CANCELLED means a stop. The launcher sees it too, and starts nothing.
    if (!opened.ok() && !absl::IsCancelled(opened)) {
      SetFailure(v1::Failure::INPUT_LOST, std::string(opened.message()),
                 *result_);
      return std::nullopt;
    }
  }
  command->cgroup = memory_.Begin(assignment_context_->instance);
  return *std::move(command);
}

process::Callbacks Attempt::CallbacksFor(pool::Context& context) {
  const auto on_progress = [this,
                            &context](const process::ProgressReport& report) {
    // The first line after a takeover may have been seen before.
    const auto held = helper();
    const int64_t count = held->state().progress_count;
    if (SavedIn(*held, Saved::kProgressCount).exchange(count) != count ||
        held->state().has_leftovers) {
      context.Heartbeat();
    }
    if (report.percent) return SetProgress(*report.percent / 100, report.note);
    if (!report.note.empty()) SetProgress(std::nullopt, report.note);
  };
  const auto on_news = [this, &context](const process::SpoolSizes& sizes) {
    const int64_t added =
        sizes[0] + sizes[1] - output_seen_[0] - output_seen_[1];
    // Output that only repeats itself is not progress.
    for (const size_t index : {0, 1}) {
      if (NoteOutput(index, sizes.at(index))) context.Heartbeat();
    }
    if (input_ != nullptr) input_->Update();
    if (!output_->Update(sizes)) return;
    // Small writes can wait, as they can often share a message with the result.
    constexpr int64_t kFewLinesBytes = 4096;
    NotifyChanged(added > kFewLinesBytes ? Mailbox::Urgency::kUrgent
                                         : Mailbox::Urgency::kCanWait);
  };
  const auto on_helper =
      [this](const std::shared_ptr<process::Helper>& helper) {
        SetHelper(helper);
        // The attempt may have got stuck or been stopped while it had no
        // helper.
        Save();
      };
  return {
      .on_progress = on_progress, .on_helper = on_helper, .on_news = on_news};
}

void Attempt::SetHelper(const std::shared_ptr<process::Helper>& helper) {
  output_->SetHelper(helper);
  if (input_ != nullptr) input_->SetHelper(helper);
  const MutexLock lock(mutex_);
  helper_ = helper;
}

std::shared_ptr<const process::Helper> Attempt::helper() const {
  if (handler_ != nullptr) return nullptr;
  const MutexLock lock(mutex_);
  return helper_;
}

bool Attempt::NoteOutput(size_t index, int64_t size) {
  const int64_t from = output_seen_.at(index);
  if (size <= from) return false;
  output_seen_.at(index) = size;
  const auto held = helper();
  SavedIn(*held, Saved::kStdoutSeen, index) = size;
  const auto stream = static_cast<process::StandardStream>(index);
  if (size - from >= process::OutputNovelty::kLargePieceBytes) {
    novelty_->AddLarge(stream, size - from);
    return true;
  }
  const auto piece = held->spool().Read(
      static_cast<process::SpoolStream>(index), from, size, size - from);
  return novelty_->Add(stream, piece.bytes);
}

// Returns whether the command died of a SIGTERM that was also sent to this
// process. Some platforms stop a service by signalling each of its processes,
// in no set order, so this waits a moment for the worker's own signal.
bool Attempt::DiedOfStopSignal(
    const process::CommandResult& command_result) const {
  constexpr auto kSignalLag = 500ms;
  constexpr int kShellStatusForSigterm = 128 + SIGTERM;
  const bool got_sigterm = command_result.signal == SIGTERM ||
                           command_result.exit_code == kShellStatusForSigterm ||
                           command_result.helper_got_sigterm;
  if (stops_ != 0 || !got_sigterm) return false;
  Mutex mutex;
  MutexLock lock(mutex);
  const std::stop_token signalled = shared().stop_signal.get_token();
  std::condition_variable_any().wait_for(lock, signalled, kSignalLag,
                                         [] { return false; });
  return signalled.stop_requested();
}

}  // namespace drover::worker
