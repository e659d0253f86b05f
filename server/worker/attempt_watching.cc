// The part of Attempt that watches it: the watchdog's ticks, its samples of
// progress, and its diagnoses.

#include <algorithm>
#include <utility>

#include "client/base/limits.h"
#include "server/process/diagnose/command_line.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/stacks/stack_taker.h"
#include "server/worker/attempt.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;

constexpr auto kProgressInterval = 250ms;
constexpr auto kNoticeInterval = 1s;
// How long a process tree may take to exit after SIGKILL.
constexpr auto kExitTimeAfterKill = 2s;
constexpr auto kLongestSuspectCheck = 2s;
// An attempt that is this old, and whose window is as long, is looked at less
// often. That delays its timers by less than a hundredth.
constexpr auto kSettledAfter = 10s;
constexpr int kTicksSkippedWhenSettled = 3;
constexpr auto kSaveInterval = 1s;
// Keeps the hung diagnoses of one attempt from using up the diagnosis threads.
constexpr int kMaxConcurrentDiagnoses = 4;

pool::Duration ClampedMilliseconds(int64_t milliseconds) {
  return std::clamp<std::chrono::milliseconds>(
      std::chrono::milliseconds(milliseconds), 0ms, kMaxDuration);
}

}  // namespace

// Called at every tick. Besides deciding whether the attempt is stuck, this
// drives all of its timers: progress reports, output flushes and the timeout.
std::optional<bool> Attempt::IsStuck(const pool::Activity& activity) {
  if (!started()) {
    // TryToStart is still checking for suspects. If that hangs, the attempt
    // counts as started, so that the check is watched like the job itself.
    Start expected = Start::kNotYet;
    if (activity.running_for < kLongestSuspectCheck || thread_ == 0 ||
        !start_.compare_exchange_strong(expected, Start::kStarted))
      return false;
  }
  if (watchdog_ == nullptr) {
    StartWatching();
    // An attempt that was stuck when it was taken over is so for at least one
    // tick, so that its moving again is a change that gets reported.
    if (taken_over_ != nullptr && stuck_state().stuck()) return true;
  }
  const pool::Duration now = activity.running_for;
  if (handler_ == nullptr && memory_.SampleIsDue(now)) RequestMemorySample();
  if (watchdog_->ticks_to_skip-- > 0) return activity.stuck;
  const bool is_settled =
      now >= kSettledAfter && stops_ == 0 && watchdog_->has_long_window;
  watchdog_->ticks_to_skip = is_settled ? kTicksSkippedWhenSettled : 0;

  watchdog_->rule.set_stuck_after(ClampedMilliseconds(stuck_after_ms_));
  if (now >= watchdog_->next_progress_report &&
      TestAndClear(progress_changed_)) {
    watchdog_->next_progress_report = now + kProgressInterval;
    progress_due_ = true;
    NotifyChanged(Mailbox::Urgency::kCanWait);
  }

  if (output_ != nullptr) PollStreams(now);

  StuckRule::Observation seen{
      .running_for = now,
      .silent_for = activity.silent_for,
      .repeats_output = novelty_ != nullptr && novelty_->repeating(),
      .blocker = blocker(),
      .deadlocked = deadlocked_,
      .stopping = (stops_ & ~kTooLateToStop) != 0};
  if (TestAndClear(watchdog_->has_reading)) seen.reading = watchdog_->reading;
  const StuckRule::Decision decision = watchdog_->rule.Evaluate(seen);
  MutexLock lock(mutex_);
  const bool cause_changed = stuck_state_.cause != decision.stuck_state.cause;
  stuck_state_ = decision.stuck_state;
  lock.unlock();
  if (cause_changed || now >= watchdog_->next_save) {
    watchdog_->next_save = now + kSaveInterval;
    Save();
  }
  if (decision.take_sample) RequestSample(decision.look_for_reasons);

  const pool::Duration timeout = ClampedMilliseconds(assignment_.timeout_ms());
  if (timeout > 0s && now >= timeout && !CommandHasEnded())
    StopUnlessStopping(kByTimeout);
  if (TestAndClear(stop_undelivered_)) DeliverStop();
  const bool past_kill_grace =
      seen.stopping &&
      decision.stuck_state.stopping_for > shared().options.kill_grace;
  if (output_ != nullptr && past_kill_grace) output_->StopAwaitingReader();
  return decision.stuck_state.stuck() || decision.yields_slot;
}

void Attempt::StartWatching() {
  const pool::Duration grace = shared().options.kill_grace;
  const StuckRule::Limits limits{
      .stall_after = ClampedMilliseconds(assignment_.stall_after_ms()),
      .stop_within = handler_ != nullptr ? grace : grace + kExitTimeAfterKill};
  watchdog_ = handler_ != nullptr
                  ? std::make_unique<WatchdogState>(limits, thread_.load())
                  : std::make_unique<WatchdogState>(limits, execution_);
  watchdog_->has_long_window =
      limits.stall_after == 0s || limits.stall_after >= kSettledAfter;
  if (taken_over_ == nullptr) return;
  const StuckRule::State earlier = stuck_state();
  watchdog_->rule.Resume(earlier, earlier.running_for);
}

bool Attempt::CommandHasEnded() const {
  const auto held = helper();
  return held != nullptr &&
         held->state().phase == process::SharedState::Phase::kEnded;
}

void Attempt::PollStreams(pool::Duration now) {
  const bool away = !*assignment_context_->master_is_connected;
  if (const auto held = away != watchdog_->told_away ? helper() : nullptr) {
    held->SetAway(away);
    watchdog_->told_away = away;
  }
  if (output_->FlushIfDue(now)) NotifyChanged(Mailbox::Urgency::kCanWait);
  if (now >= watchdog_->next_notices &&
      (output_->needs_reader() || (input_ != nullptr && input_->wanted()))) {
    watchdog_->next_notices = now + kNoticeInterval;
    notices_due_ = true;
    NotifyChanged(Mailbox::Urgency::kUrgent);
  }
}

Blocker Attempt::blocker() const {
  // Other jobs do not keep an attempt from obeying a stop.
  if (lending_ && stops_ == 0) return Blocker::kOtherJobs;
  if (output_ == nullptr) return Blocker::kNone;
  if (execution_.suspended()) return Blocker::kSuspension;
  if (input_ != nullptr && input_->opening()) return Blocker::kInput;
  return output_->blocker();
}

void Attempt::RequestSample(bool look_for_reasons) {
  const auto deliver = [this](const process::Reading& reading) {
    watchdog_->reading = reading;
    watchdog_->has_reading = true;
  };
  const auto take_output = [this] {
    return novelty_ != nullptr ? novelty_->Take() : process::OutputActivity();
  };
  try {
    shared().diagnosis_pool.Submit([=, this, self = shared_from_this()] {
      deliver(watchdog_->meter.Sample(take_output, look_for_reasons));
    });
  } catch (const pool::Refused&) {
    deliver({});
  }
}

void Attempt::RequestMemorySample() {
  try {
    shared().diagnosis_pool.Submit(
        [this, self = shared_from_this()] { memory_.Sample(); });
  } catch (const pool::Refused&) {
    memory_.SkipSample();
  }
}

void Attempt::OnChange(pool::Change change, const pool::Activity& activity) {
  // Send a stuck command's last output now, in case the worker later crashes.
  if (output_ != nullptr && stuck_state().stuck()) output_->FlushAll();
  {
    const MutexLock lock(mutex_);
    stuck_changes_.push_back({change, activity.detached, stuck_state_});
    has_stuck_changes_ = true;
  }
  NotifyChanged(Mailbox::Urgency::kUrgent);
}

process::Diagnosis Attempt::Diagnose(process::Depth depth) {
  process::Diagnosis found{.summary = "earlier looks at it have not returned"};
  if (++diagnoses_running_ <= kMaxConcurrentDiagnoses) {
    process::DiagnosisAids aids;
    if (output_ != nullptr) {
      aids.last_stdout = output_->LastBytes(process::StandardStream::kStdout);
      aids.last_stderr = output_->LastBytes(process::StandardStream::kStderr);
      aids.secrets = process::SecretValuesOf(RebuildCommand());
    }
    if (depth == process::Depth::kWithStacks) {
      aids.take_stacks = process::NewStackTaker(shared().options.launcher,
                                                RebuildCommand().rights);
    } else {
      auto places = std::make_unique<Places>(FindPlaces());
      places->AddKnownHosts(process::ReadProcFile("/etc/hosts"));
      const MutexLock lock(mutex_);
      places_ = std::move(places);
    }
    found = handler_ != nullptr
                ? shared().options.diagnose_thread(thread_, aids)
                : process::DiagnoseTree(execution_, aids);
  }
  --diagnoses_running_;
  // If the attempt has ended, the thread may have been running another job.
  if (finished()) return {.summary = "it ended while it was being examined"};
  if (handler_ != nullptr) {
    found.summary =
        "in task " + assignment_.task().name() + ", " + found.summary;
  }
  return found;
}

std::string Attempt::SuspectFor(const v1::HangCause& cause) const {
  const MutexLock lock(mutex_);
  return places_ != nullptr ? places_->SuspectFor(cause) : "";
}

}  // namespace drover::worker
