#include "client/cli/commands/attached_map.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/held_back_jobs.h"
#include "client/cli/commands/owned_jobs.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/job_counts.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/map_output.h"
#include "client/cli/output/size_view.h"
#include "client/cli/output/text.h"
#include "drover/work_manager.h"

namespace drover::cli {
namespace {

using Clock = std::chrono::steady_clock;

// No more input is read while this many jobs have yet to be printed.
constexpr int64_t kMaxUnreported = 100'000;
// How often the main loop wakes up to redraw the bar and check for errors.
constexpr std::chrono::milliseconds kTick{100};

// Returns the window: how many jobs may be waiting or running at once, apart
// from those that are stuck or held back.
absl::StatusOr<int64_t> ChooseWindow(const MapFlags& flags,
                                     const SubmitContext& context,
                                     Console& console) {
  if (flags.jobs == 0 && !flags.halt_on_failure) return kMaxUnreported;
  DROVER_ASSIGN_OR_RETURN(const auto workers, context.client.ListWorkers());
  const v1::JobSpec& spec = context.defaults;
  const int64_t millicpus = SizeAskedFor(spec).millicpus();
  int64_t slots = 0;
  // How many of the jobs there are CPUs for.
  int64_t room = 0;
  for (const v1::Worker& worker : workers.workers()) {
    if (worker.health() == v1::Worker::DRAINING) continue;
    slots += worker.size();
    room += int64_t{worker.size()} * kMillicpusPerSlot / millicpus;
  }
  if (flags.jobs > room) {
    console.Say(absl::StrCat("-j ", flags.jobs, " is more than the server's ",
                             Count(slots, "slot"),
                             " can take, so no more than ", room, " jobs of ",
                             CountCpus(millicpus), " can run at once"));
  }
  // With --halt-on-failure, submit no more jobs than can run at once. A job
  // that is queued when another fails would start before it could be cancelled.
  const int64_t wanted = flags.jobs == 0 ? kMaxUnreported : flags.jobs;
  return flags.halt_on_failure ? std::clamp<int64_t>(room, 1, wanted) : wanted;
}

// One run of `drover map`. The main thread submits jobs and draws the progress
// bar. The WorkManager's listener thread runs OnEvent, which prints the
// finished jobs one at a time, so that their output is never mixed.
class AttachedMap {
 public:
  AttachedMap(const Invocation& invocation, const SubmitContext& context,
              MapJobs& jobs, Console& console, int64_t window)
      : invocation_(invocation),
        context_(context),
        jobs_(jobs),
        console_(console),
        window_(window),
        output_(context.client, console, invocation.json,
                invocation.map.keep_order,
                [this](client::JobId id) { return owned_.IsUnfinished(id); }),
        owned_(context.client, console,
               [this](const auto& notice) { output_.OnNotice(notice); }),
        manager_(
            std::in_place, context.client,
            client::WorkManagerOptions{.attachment = owned_.attachment()}) {
    output_.set_attachment(owned_.attachment()->name());
  }

  absl::StatusOr<int> Run();

 private:
  // A job whose output and result have not been printed yet.
  struct Unreported {
    Item item;
    // The job's last event, once the job has finished.
    std::optional<v1::Event> last;
  };
  using UnreportedJobs = std::map<client::JobId, Unreported>;

  void Submit(int64_t most);
  // For --halt-on-failure: stops reading items, and cancels the waiting jobs.
  // Running jobs may finish, so that none leaves its work half done.
  void Halt(client::JobId failed);
  void OnEvent(const v1::Event& event);
  // Tells the user if the item's job is stuck, did not complete, or left
  // processes behind. With --json, it also prints the event.
  void ReportEvent(const Item& item, const v1::Event& event);
  // Prints a finished job's output and result, removes the job from
  // `unreported_`, and returns the next entry.
  UnreportedJobs::iterator ReportFinished(UnreportedJobs::iterator job,
                                          const std::stop_token& stop);
  bool ShouldExitEarly();
  // Returns an error if the WorkManager can no longer follow the jobs.
  absl::Status TrackingStatus();
  void DrawBar();
  // Stops the listener thread, and reports the finished jobs that remain.
  void StopTracking();

  const Invocation& invocation_;
  const SubmitContext& context_;
  MapJobs& jobs_;
  MapInput& input_ = jobs_.input();
  Console& console_;
  const int64_t window_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<bool> output_lost_ = false;
  std::atomic<bool> got_stuck_ = false;
  std::stop_source exiting_;

  // Only the main thread uses these. `tracked_` includes every unfinished job.
  std::deque<client::WorkItem> tracked_;
  ScheduleWarnings warnings_{console_};
  Clock::time_point next_draw_ = start_ + kTick;
  // Only the listener thread uses this, until StopTracking has ended it.
  UnreportedJobs unreported_;

  Mutex mutex_;
  std::condition_variable changed_;
  JobCounts counts_ DROVER_GUARDED_BY(mutex_);
  int64_t reported_ DROVER_GUARDED_BY(mutex_) = 0;
  // With --halt-on-failure, the first job that finished without completing.
  std::optional<client::JobId> first_failed_ DROVER_GUARDED_BY(mutex_);
  // The items whose jobs have had no event yet. An event may arrive before
  // Schedule has returned the job's id, so items are matched to jobs by order:
  // the jobs' first events come in the order of submission.
  std::deque<Item> awaiting_first_event_ DROVER_GUARDED_BY(mutex_);

  HeldBackJobs held_back_{context_.client};
  MapOutput output_;
  OwnedJobs owned_;
  std::optional<client::WorkManager> manager_;
};

void AttachedMap::Submit(int64_t most) {
  const std::vector<Item> items = jobs_.Take(most);
  {
    const MutexLock lock(mutex_);
    if (items.empty() || first_failed_) return;
    awaiting_first_event_.insert(awaiting_first_event_.end(), items.begin(),
                                 items.end());
  }
  v1::ScheduleRequest request = jobs_.RequestFor(items, context_.defaults);
  AttachOutput(invocation_.job, request);
  // Jobs that were held back may all become ready at once, and then only the
  // server can keep them to the window.
  if (window_ < kMaxUnreported) {
    request.mutable_defaults()->mutable_attachment()->set_max_running(
        static_cast<int32_t>(window_));
  }
  owned_.Schedule([&] {
    const auto scheduled = manager_->Schedule(
        std::move(request), [this](const v1::Event& event) { OnEvent(event); });
    warnings_.Show(scheduled.warnings);
    if (!scheduled.status.ok()) {
      input_.Close(jobs_.AttributeToItem(scheduled.status, items,
                                         scheduled.accepted.size()));
    }
    std::vector<client::JobId> ids;
    for (const client::WorkItem& item : scheduled.accepted) {
      ids.push_back(item.id());
      tracked_.push_back(item);
    }
    const MutexLock lock(mutex_);
    counts_.AddUnfinished(std::ssize(ids));
    return ids;
  });
}

void AttachedMap::Halt(client::JobId failed) {
  input_.Close();
  console_.Say(absl::StrCat("halting, as job ", failed,
                            " did not complete: no more jobs will start"));
  const auto job = context_.client.GetJob(failed);
  absl::Status status = job.status();
  if (status.ok()) {
    v1::JobFilter waiting;
    waiting.add_states(v1::Job::ACCEPTED);
    // The WorkManager gives its jobs a label of its own, so this selects only
    // the jobs of this map.
    *waiting.mutable_labels() = job->spec().labels();
    status = context_.client.Cancel(waiting).status();
  }
  if (!status.ok()) {
    console_.Say(
        absl::StrCat("cannot cancel the waiting jobs: ", status.message()));
  }
}

void AttachedMap::OnEvent(const v1::Event& event) {
  const client::JobId id = event.job_id();
  const v1::Job::State state = event.state();
  const bool finished = client::IsFinished(state);
  const auto [job, is_new] = unreported_.try_emplace(id);
  if (window_ < kMaxUnreported) held_back_.Update(id, state);
  {
    const MutexLock lock(mutex_);
    if (is_new) {
      job->second.item = std::move(awaiting_first_event_.front());
      awaiting_first_event_.pop_front();
    }
    if (invocation_.map.halt_on_failure && finished && !first_failed_ &&
        state != v1::Job::COMPLETED) {
      first_failed_ = id;
    }
  }
  if (owned_.cancelled() || exiting_.stop_requested()) return;

  const size_t before = unreported_.size();
  if (state == v1::Job::STUCK) ReportEvent(job->second.item, event);
  if (finished) {
    owned_.MarkFinished(id);
    job->second.last = event;
    if (!invocation_.map.keep_order) ReportFinished(job, exiting_.get_token());
    while (!unreported_.empty() && unreported_.begin()->second.last &&
           !exiting_.stop_requested() && !owned_.cancelled()) {
      ReportFinished(unreported_.begin(), exiting_.get_token());
    }
  }
  if (!unreported_.empty()) output_.SetNext(unreported_.begin()->first);
  const MutexLock lock(mutex_);
  counts_.Update(id, state);
  reported_ += static_cast<int64_t>(before - unreported_.size());
  if (state == v1::Job::STUCK) got_stuck_ = true;
  if (finished || state == v1::Job::STUCK) changed_.notify_one();
}

void AttachedMap::ReportEvent(const Item& item, const v1::Event& event) {
  constexpr size_t kItemColumns = 200;
  if (invocation_.json) console_.Out(JsonLine(event));
  const auto say = [&](const std::string& message) {
    console_.Say(absl::StrCat(input_.unit(), " ", item.position, " (",
                              Clip(Printable(item.text), kItemColumns),
                              "): ", message));
  };
  if (const auto leftovers =
          DescribeKilledLeftovers(event.job_id(), event.result()))
    say(*leftovers);
  if (event.state() == v1::Job::COMPLETED) return;
  say(DescribeJobProblem(event.job_id(), event.state(), event.failure(),
                         event.diagnosis()));
}

AttachedMap::UnreportedJobs::iterator AttachedMap::ReportFinished(
    UnreportedJobs::iterator job, const std::stop_token& stop) {
  const v1::Event& last = *job->second.last;
  if (!output_.Print(last, stop)) output_lost_ = true;
  ReportEvent(job->second.item, last);
  owned_.attachment()->Release(job->first);
  return unreported_.erase(job);
}

bool AttachedMap::ShouldExitEarly() {
  return owned_.cancelled() || !console_.write_status().ok() ||
         (invocation_.return_on_stuck && got_stuck_);
}

// When the watch fails for good, no listener is called, but the future of every
// unfinished job gets the error. So it is enough to check one future.
absl::Status AttachedMap::TrackingStatus() {
  const auto finished = [](const client::WorkItem& item) {
    return client::IsFinished(item.state());
  };
  // One long job at the front would otherwise let the list grow without limit.
  if (std::ssize(tracked_) > 2 * kMaxUnreported) {
    std::erase_if(tracked_, finished);
  }
  while (!tracked_.empty() && finished(tracked_.front())) tracked_.pop_front();
  if (tracked_.empty()) return absl::OkStatus();
  const auto future = tracked_.front().future();
  return future.wait_for(Clock::duration::zero()) == std::future_status::ready
             ? future.get().status()
             : absl::OkStatus();
}

void AttachedMap::DrawBar() {
  if (!console_.shows_progress() || Clock::now() < next_draw_) return;
  next_draw_ = Clock::now() + kTick;
  // Draw no bar while the user is typing items, as it would overwrite them.
  if (owned_.cancelled() ||
      (input_.is_reading_fd() && isatty(STDIN_FILENO) == 1)) {
    return;
  }
  MutexLock lock(mutex_);
  if (counts_.total() == 0) return;
  std::string bar = counts_.Bar(
      Clock::now() - start_, /*growing=*/input_.open(),
      SizeOfTerminal(STDERR_FILENO).columns - 1, owned_.monitor().TimeLeft());
  lock.unlock();
  console_.ShowProgress(std::move(bar));
}

void AttachedMap::StopTracking() {
  exiting_.request_stop();
  if (!console_.write_status().ok()) owned_.CancelAll();
  manager_.reset();
  output_.StopReadingUnfinished();
  console_.ShowProgress("");
  // Print the jobs that --keep-order held back behind an unfinished job.
  for (auto job = unreported_.begin();
       job != unreported_.end() && !owned_.cancelled();) {
    job = job->second.last ? ReportFinished(job, {}) : std::next(job);
  }
}

absl::StatusOr<int> AttachedMap::Run() {
  absl::Status tracking;
  std::optional<int> input_exit;
  for (bool halted = false; !ShouldExitEarly() && tracking.ok();
       tracking = TrackingStatus()) {
    DrawBar();
    MutexLock lock(mutex_);
    const int64_t unfinished = counts_.total() - counts_.finished();
    if (!input_.open() && unfinished == 0) break;
    // Jobs that are stuck or held back use no slot, so they do not count
    // against the window.
    const int64_t active = unfinished - counts_.stuck() - held_back_.count();
    const int64_t unreported = counts_.total() - reported_;
    const int64_t room = std::min(
        {kMapBatchSize, window_ - active, kMaxUnreported - unreported});
    const std::optional<client::JobId> failed = first_failed_;
    if (failed && !std::exchange(halted, true)) {
      lock.unlock();
      Halt(*failed);
    } else if (input_.open() && room > 0) {
      lock.unlock();
      Submit(room);
      // Report a bad item at once, because the jobs before it still run and may
      // take long.
      if (!input_.status().ok())
        input_exit = ReportError(input_.status(), console_);
    } else if (input_.open() && window_ < kMaxUnreported) {
      // The window is full. Any job that finishes or is held back makes room.
      changed_.wait_for(lock,
                        std::min<Clock::duration>(kTick, held_back_.Pause()));
      const bool may_submit = !first_failed_;
      lock.unlock();
      if (may_submit) held_back_.Poll();
    } else {
      changed_.wait_for(lock, kTick, [this]() DROVER_REQUIRES(mutex_) {
        return counts_.finished() == counts_.total();
      });
    }
  }

  StopTracking();
  if (owned_.cancelled()) return kExitFailure;
  const MutexLock lock(mutex_);
  console_.Say(counts_.Summary(Clock::now() - start_));
  DROVER_RETURN_IF_ERROR(tracking);
  if (input_exit) return *input_exit;
  if (invocation_.return_on_stuck && got_stuck_) return kExitStuck;
  if (output_lost_) console_.Say("some of the output is incomplete");
  return counts_.all_completed() && !output_lost_ ? kExitSuccess : kExitFailure;
}

}  // namespace

absl::StatusOr<int> MapAttached(const Invocation& invocation,
                                const SubmitContext& context, MapJobs& jobs,
                                Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto window,
                          ChooseWindow(invocation.map, context, console));
  return AttachedMap(invocation, context, jobs, console, window).Run();
}

}  // namespace drover::cli
