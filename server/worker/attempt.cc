#include "server/worker/attempt.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <exception>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/text.h"
#include "client/base/time.h"
#include "server/model/failure.h"
#include "server/worker/result.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;

std::unique_ptr<OutputSpool> MakeSpool(const v1::Assignment& assignment) {
  return std::make_unique<OutputSpool>(
      assignment.has_keep_output_bytes()
          ? OutputLimit::Of(
                std::max<int64_t>(assignment.keep_output_bytes(), 0))
          : OutputLimit::None(),
      assignment.attachment().reads_output());
}

}  // namespace

// Reading /proc can hang. A thread that takes over 100 ms is replaced, so that
// it does not hold up the samples of other attempts.
SharedParts::SharedParts(WorkerOptions worker_options)
    : options(std::move(worker_options)),
      diagnosis_pool({.slots = 2,
                      .max_limbo = 256,
                      .max_queued = 16'384,
                      .stuck_policy = pool::RunningLongerThan(100ms)}) {}

pool::TimePoint SharedParts::Now() const {
  return options.clock ? options.clock->Now()
                       : std::chrono::steady_clock::now();
}

class Attempt::HandlerContext final : public JobContext {
 public:
  HandlerContext(Attempt& attempt, pool::Context& context)
      : attempt_(attempt),
        context_(context),
        args_(ArgsOf(attempt.assignment_.task())) {}

  int64_t job_id() const override { return attempt_.job_id().value(); }
  int attempt() const override { return attempt_.assignment_.attempt(); }
  const std::vector<std::string>& args() const override { return args_; }
  std::string_view payload() const override {
    return attempt_.assignment_.task().payload();
  }
  double cpus() const override {
    return static_cast<double>(SizeOf(attempt_.assignment_).millicpus) /
           kMillicpusPerSlot;
  }
  std::vector<std::string> gpus() const override {
    return attempt_.allotment_.gpus;
  }
  std::stop_token stop_token() const override { return context_.stop_token(); }
  void Heartbeat() override { context_.Heartbeat(); }
  void ReportProgress(std::optional<double> fraction,
                      std::string_view note) override {
    Heartbeat();
    attempt_.SetProgress(fraction, note);
  }

 private:
  Attempt& attempt_;
  pool::Context& context_;
  const std::vector<std::string> args_;
};

Attempt::Attempt(std::shared_ptr<const AssignmentContext> assignment_context,
                 v1::Assignment&& assignment, Allotment allotment)
    : Attempt(std::move(assignment_context), std::move(assignment),
              std::move(allotment), /*is_taken_over=*/false) {}

// A task that was a command may be a handler in the new configuration.
Attempt::Attempt(std::shared_ptr<const AssignmentContext> assignment_context,
                 v1::Assignment&& assignment, Allotment allotment,
                 bool is_taken_over)
    : assignment_context_(std::move(assignment_context)),
      assignment_(std::move(assignment)),
      allotment_(std::move(allotment)),
      handler_(is_taken_over
                   ? nullptr
                   : assignment_context_->registry->FindHandler(assignment_)),
      output_(handler_ != nullptr ? nullptr : MakeSpool(assignment_)),
      novelty_(handler_ != nullptr
                   ? nullptr
                   : std::make_unique<process::OutputNovelty>()),
      input_(MakeInput()),
      result_(std::make_unique<v1::Result>()) {}

std::unique_ptr<ClientInput> Attempt::MakeInput() {
  const v1::Attachment& attachment = assignment_.attachment();
  const bool client_has_input =
      attachment.sends_input() || !attachment.input_socket().empty();
  const bool spec_has_input = !assignment_.command().stdin().empty() ||
                              !assignment_.task().payload().empty();
  if (handler_ != nullptr || !client_has_input || spec_has_input)
    return nullptr;
  const auto on_wanted = [this] {
    notices_due_ = true;
    NotifyChanged(Mailbox::Urgency::kUrgent);
  };
  const auto on_lost = [this] { StopUnlessStopping(kByLostInput); };
  return std::make_unique<ClientInput>(
      assignment_, ClientInput::Callbacks{on_wanted, on_lost});
}

process::Command Attempt::RebuildCommand() const {
  return assignment_context_->registry->CommandFor(assignment_, {})
      .value_or(process::Command());
}

Places Attempt::FindPlaces() const {
  if (handler_ != nullptr) return {ArgsOf(assignment_.task()), ""};
  process::Command command = RebuildCommand();
  command.argv.push_back(command.stdout_file);
  command.argv.push_back(command.stderr_file);
  return {command.argv, command.cwd};
}

bool Attempt::TryToStart() {
  const KnownSuspects& suspects = *assignment_context_->suspects;
  const bool names_nothing = handler_ != nullptr &&
                             assignment_.task().args().empty() &&
                             assignment_.task().raw_args().empty();
  if (!suspects.empty() && !names_nothing) {
    const Places places = FindPlaces();
    for (std::string& suspect : suspects.names()) {
      const bool allowed =
          std::ranges::count(assignment_.resources(), suspect) > 0;
      if (allowed || !places.Names(suspect)) continue;
      held_back_by_ = std::move(suspect);
      // If this check took too long, the watchdog has already marked the
      // attempt as started, and then it must run.
      Start expected = Start::kNotYet;
      return !start_.compare_exchange_strong(expected, Start::kHeldBack);
    }
  }
  start_.store(Start::kStarted, std::memory_order_release);
  return true;
}

void Attempt::Run(pool::Context& context) {
  thread_local const pid_t this_thread = gettid();
  thread_.store(this_thread, std::memory_order_release);
  if (taken_over_ == nullptr && !TryToStart()) return;
  NotifyChanged(Mailbox::Urgency::kCanWait);
  // After the worker's process was frozen, a slot can get here before the
  // dispatcher notices that the lease has run out.
  if (taken_over_ == nullptr && assignment_context_->lease != nullptr &&
      assignment_context_->lease->ran_out()) {
    stops_ |= kTooLateToStop;
    return SetLeaseLost(*result_);
  }
  const pool::TimePoint start = shared().Now();
  const v1::Failure::Reason on_exception = handler_ != nullptr
                                               ? v1::Failure::HANDLER_ERROR
                                               : v1::Failure::SPAWN_ERROR;
  try {
    handler_ != nullptr ? RunHandler(context) : RunCommand(context);
  } catch (const std::exception& error) {
    SetFailure(on_exception, absl::StrCat("exception: ", error.what()),
               *result_);
  } catch (...) {
    SetFailure(on_exception, "an exception that is not a std::exception",
               *result_);
  }
  if (input_ != nullptr) input_->Finish(*result_);
  run_time_ = shared().Now() - start;
  if (taken_over_ != nullptr) {
    const process::SharedState& state = taken_over_->state();
    const bool ended = state.phase == process::SharedState::Phase::kEnded;
    run_time_ =
        (ended ? state.ended_at.load() : std::chrono::steady_clock::now()) -
        state.started_at.load();
  }
  if (output_ != nullptr) {
    output_->AwaitReader();
    output_->FlushAll();
  }
  const uint8_t stops = stops_.fetch_or(kTooLateToStop);
  if ((stops & kByLease) != 0) SetLeaseLost(*result_);
  // A command has not timed out if it ended by itself, and only idle processes
  // that it left behind were still there to be killed.
  const bool ended_in_time =
      !result_->killed_leftovers().empty() &&
      result_->failure().reason() != v1::Failure::LEFTOVER_KILLED;
  if ((stops & kByTimeout) != 0 && !ended_in_time) {
    const auto timeout = std::chrono::milliseconds(assignment_.timeout_ms());
    SetFailure(v1::Failure::TIMED_OUT,
               "timed out after " + FormatDuration(timeout), *result_);
  }
}

void Attempt::RunHandler(pool::Context& context) {
  if (assignment_.attachment().sends_input()) {
    result_->set_input_use(v1::Result::SPENT);
    return SetFailure(v1::Failure::INPUT_LOST,
                      "this task is a handler, which cannot take streamed "
                      "input; its payload must be under 1 MiB",
                      *result_);
  }
  HandlerContext job(*this, context);
  SetHandlerResult((*handler_)(job), *result_);
}

void Attempt::SetProgress(std::optional<double> fraction,
                          std::string_view note) {
  auto progress = std::make_unique<v1::Progress>();
  if (fraction && !std::isnan(*fraction)) {
    progress->set_fraction(std::clamp(*fraction, 0.0, 1.0));
  }
  progress->set_note(Printable(note, kMaxProgressNoteBytes));
  const MutexLock lock(mutex_);
  progress_.swap(progress);
  progress_changed_ = true;
}

void Attempt::OnEnd(const pool::Outcome& /*outcome*/) {
  ended_.store(true, std::memory_order_release);
  NotifyChanged(shared().mailbox.UrgencyOfNextEnd());
}

std::vector<v1::AttachmentNotice> Attempt::TakeNotices() {
  std::vector<v1::AttachmentNotice> notices;
  if (!TestAndClear(notices_due_)) return notices;
  const auto add = [&](v1::AttachmentNotice::Kind kind) -> auto& {
    v1::AttachmentNotice& notice = notices.emplace_back();
    notice.set_job_id(assignment_.job_id());
    notice.set_attempt(assignment_.attempt());
    notice.set_kind(kind);
    return notice;
  };
  if (output_->needs_reader()) add(v1::AttachmentNotice::OUTPUT_WAITING);
  if (const auto offset = input_ != nullptr ? input_->wanted() : std::nullopt)
    add(v1::AttachmentNotice::INPUT_WANTED).set_input_offset(*offset);
  return notices;
}

void Attempt::ApplyClientUpdate(v1::ClientUpdate& update) {
  // A handler cannot be suspended, and has no streams.
  if (output_ == nullptr) return;
  if (update.has_suspended()) execution_.SetSuspended(update.suspended());
  if (update.detached()) output_->DropReader();
  if (input_ == nullptr) return;
  if (update.detached()) input_->NoteClientGone();
  if (update.has_input()) input_->Receive(std::move(*update.mutable_input()));
}

void Attempt::StopForMaster(int signal) {
  uint8_t stops = stops_;
  do {
    if ((stops & kTooLateToStop) != 0) return;
  } while (!stops_.compare_exchange_weak(stops, stops | kByMaster));
  if (stops == 0) return DeliverStop(signal);
  Save();
}

void Attempt::StopUnlessStopping(uint8_t why) {
  uint8_t none = 0;
  if (stops_.compare_exchange_strong(none, why)) DeliverStop();
}

void Attempt::DeliverStop(int signal) {
  if (handler_ == nullptr) {
    Save();
    execution_.Stop(shared().options.kill_grace,
                    signal != 0 ? signal : SIGTERM);
    if (input_ != nullptr) input_->Stop();
    return;
  }
  // A handler's stop callbacks can hang, so they do not run on this thread.
  try {
    shared().diagnosis_pool.Submit(
        [self = shared_from_this()] { self->Cancel(); });
  } catch (const pool::Refused&) {
    stop_undelivered_ = true;
  }
}

void Attempt::KillForMemory() {
  Save();
  execution_.Stop(0ms);
  StopUnlessStopping(kByMemory);
}

void Attempt::Abandon() {
  // The pool's shutdown triggers a handler's stop token.
  if (handler_ != nullptr) return;
  execution_.Stop(0ms);
  if (const auto held = helper()) held->StopKeeping();
  output_->Discard();
  if (input_ != nullptr) input_->Stop();
}

std::optional<Attempt::StuckChange> Attempt::TakeStuckChange() {
  if (!has_stuck_changes_) return std::nullopt;
  const MutexLock lock(mutex_);
  if (stuck_changes_.empty()) return std::nullopt;
  const StuckChange oldest = stuck_changes_.front();
  stuck_changes_.erase(stuck_changes_.begin());
  return oldest;
}

bool Attempt::TakeProgressDue() { return TestAndClear(progress_due_); }

std::optional<v1::Progress> Attempt::progress() const {
  const MutexLock lock(mutex_);
  if (progress_ == nullptr) return std::nullopt;
  return *progress_;
}

StuckRule::State Attempt::stuck_state() const {
  const MutexLock lock(mutex_);
  return stuck_state_;
}

void Attempt::NotifyChanged(Mailbox::Urgency urgency) {
  shared().mailbox.NotifyChanged(*this, urgency);
}

}  // namespace drover::worker
