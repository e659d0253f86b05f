// drover map

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/attached.h"
#include "client/cli/commands.h"
#include "client/cli/describe.h"
#include "client/cli/item_template.h"
#include "client/cli/submission.h"
#include "client/cli/tally.h"
#include "client/cli/text.h"
#include "drover/work_manager.h"

namespace drover::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kJobsPerBatch = 1'000;
// Attached, no more input is read while this many jobs are unfinished.
constexpr int64_t kMaxUnfinished = 100'000;
constexpr std::chrono::milliseconds kTick{100};

struct Batch {
  v1::ScheduleRequest request;
  std::vector<Line> items;

  // Names the line in the server's error, given that `accepted` jobs went
  // first.
  absl::Status Blame(const absl::Status& error, size_t accepted) const {
    std::vector<int64_t> numbers;
    for (const Line& item : std::span(items).subspan(accepted)) {
      numbers.push_back(item.number);
    }
    return BlameLine(error, numbers);
  }
};

// Turns the input into batches as it comes, so that no item waits for the next.
class JobSource {
 public:
  JobSource(const Invocation& invocation, const Submission& submission)
      : flags_(invocation.job),
        submission_(submission),
        template_(invocation.words, invocation.job.shell) {}

  // Waits up to a tick for input.
  std::vector<Batch> Read() {
    std::vector<Line> items;
    status_ = reader_.Read(kTick, items);
    std::vector<Batch> batches;
    for (Line& item : items) {
      if (batches.empty() || batches.back().items.size() == kJobsPerBatch) {
        batches.push_back({submission_.NewRequest()});
      }
      Batch& batch = batches.back();
      *batch.request.add_jobs() = MakeJob(flags_, template_.Expand(item));
      batch.items.push_back(std::move(item));
    }
    return batches;
  }

  // Ends the input early.
  void Fail(absl::Status error) { status_ = std::move(error); }

  bool open() const { return status_.ok() && !reader_.at_end(); }
  const absl::Status& status() const { return status_; }

 private:
  const JobFlags& flags_;
  const Submission& submission_;
  const ItemTemplate template_;
  LineReader reader_{STDIN_FILENO};
  absl::Status status_;
};

absl::StatusOr<int> MapDetached(JobSource& source, const client::Client& client,
                                bool json, Console& console) {
  while (source.open()) {
    for (const Batch& batch : source.Read()) {
      const auto [status, ids] = client.Schedule(batch.request);
      absl::Status printed = PrintAccepted(client, ids, json, console);
      if (!status.ok()) return batch.Blame(status, ids.size());
      if (!printed.ok()) return printed;
      if (!console.write_status().ok()) return kExitFailure;
    }
  }
  if (!source.status().ok()) return source.status();
  return kExitSuccess;
}

// The calling thread submits jobs and draws the bar. The listeners' thread
// writes one job's output at a time, which keeps each whole.
class AttachedMap {
 public:
  AttachedMap(const Invocation& invocation, const client::Client& client,
              Console& console)
      : invocation_(invocation),
        client_(client),
        console_(console),
        owned_(client, console),
        manager_(std::in_place, client) {}

  absl::StatusOr<int> Run(JobSource& source);

 private:
  // A batch's items, for naming one in a report. Its ids come only with the
  // answer to Schedule, which a listener may be ahead of; but each job's first
  // event is its ACCEPTED, and those come in the order of the batch.
  struct Items {
    std::vector<Line> lines;
    std::vector<client::JobId> ids;

    std::string Name(client::JobId id) const;
  };

  absl::Status Submit(Batch batch);
  void Hear(Items& items, const v1::Event& event);
  bool DeliverOutput(const v1::Event& last);
  // Whether to leave before the jobs have finished.
  bool Abandoned();
  absl::Status TrackingStatus();

  const Invocation& invocation_;
  const client::Client& client_;
  Console& console_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<bool> output_lost_ = false;
  std::atomic<bool> got_stuck_ = false;
  // Has every unfinished job, oldest first. For the calling thread alone.
  std::deque<client::WorkItem> items_;
  std::stop_source leaving_;

  std::mutex mutex_;
  std::condition_variable all_finished_;
  Tally tally_;  // Guarded by mutex_.

  OwnedJobs owned_;
  std::optional<client::WorkManager> manager_;
};

std::string AttachedMap::Items::Name(client::JobId id) const {
  constexpr size_t kItemColumns = 200;
  const auto found = std::ranges::lower_bound(ids, id);
  const Line& line = lines.at(found - ids.begin());
  return absl::StrCat("line ", line.number, " (",
                      Clip(Printable(line.text), kItemColumns), ")");
}

absl::Status AttachedMap::Submit(Batch batch) {
  const auto items = std::make_shared<Items>(Items{batch.items});
  absl::Status status;
  owned_.Adopt([&] {
    const auto scheduled = manager_->Schedule(
        std::move(batch.request),
        [this, items](const v1::Event& event) { Hear(*items, event); });
    if (!scheduled.status.ok()) {
      status = batch.Blame(scheduled.status, scheduled.accepted.size());
    }
    std::vector<client::JobId> ids;
    for (const client::WorkItem& item : scheduled.accepted) {
      ids.push_back(item.id());
      items_.push_back(item);
    }
    const std::lock_guard lock(mutex_);
    tally_.Expect(std::ssize(ids));
    return ids;
  });
  return status;
}

void AttachedMap::Hear(Items& items, const v1::Event& event) {
  const client::JobId id = event.job_id();
  const v1::Job::State state = event.state();
  if (items.ids.empty() || id > items.ids.back()) items.ids.push_back(id);
  if (owned_.cancelled() || leaving_.stop_requested()) return;

  const bool finished = client::IsFinished(state);
  if (finished) {
    owned_.Forget(id);
    if (!DeliverOutput(event)) output_lost_ = true;
  }
  if (finished || state == v1::Job::STUCK) {
    if (invocation_.json) console_.Out(JsonLine(event));
    if (state != v1::Job::COMPLETED) {
      console_.Say(absl::StrCat(
          items.Name(id), ": ",
          DescribeTrouble(id, state, event.failure(), event.diagnosis())));
    }
  }
  const std::lock_guard lock(mutex_);
  tally_.Note(id, state);
  if (state == v1::Job::STUCK) got_stuck_ = true;
  if (tally_.finished() == tally_.total()) all_finished_.notify_one();
}

bool AttachedMap::DeliverOutput(const v1::Event& last) {
  OutputCopy output(last.job_id(), console_, invocation_.json);
  if (last.result().stdout_bytes() > 0 || last.result().stderr_bytes() > 0) {
    const absl::Status status = output.Read(
        client_, last.attempt(), /*follow=*/false, leaving_.get_token());
    if (!status.ok()) console_.Say(std::string(status.message()));
  }
  return output.Finish(last);
}

bool AttachedMap::Abandoned() {
  return owned_.cancelled() || !console_.write_status().ok() ||
         (invocation_.return_on_stuck && got_stuck_);
}

// Listeners hear nothing of a watch that fails for good, but the future of
// every unfinished job does, so one is enough to look at.
absl::Status AttachedMap::TrackingStatus() {
  const auto finished = [](const client::WorkItem& item) {
    return client::IsFinished(item.state());
  };
  if (std::ssize(items_) > 2 * kMaxUnfinished) std::erase_if(items_, finished);
  while (!items_.empty() && finished(items_.front())) items_.pop_front();
  if (items_.empty()) return absl::OkStatus();
  const auto future = items_.front().future();
  return future.wait_for(Clock::duration::zero()) == std::future_status::ready
             ? future.get().status()
             : absl::OkStatus();
}

absl::StatusOr<int> AttachedMap::Run(JobSource& source) {
  absl::Status tracking;
  std::optional<int> input_exit;
  for (Clock::time_point next_draw = start_ + kTick; !Abandoned();) {
    tracking = TrackingStatus();
    if (!tracking.ok()) break;
    std::unique_lock lock(mutex_);
    const int64_t unfinished = tally_.total() - tally_.finished();
    if (!source.open() && unfinished == 0) break;
    const bool read = source.open() && unfinished < kMaxUnfinished;
    if (!read) all_finished_.wait_for(lock, kTick);
    std::string bar;
    if (console_.shows_progress() && tally_.total() > 0 &&
        Clock::now() >= next_draw) {
      next_draw = Clock::now() + kTick;
      bar = tally_.Bar(Clock::now() - start_, source.open(),
                       SizeOfTerminal(STDERR_FILENO).columns - 1);
    }
    lock.unlock();
    // The bar would overwrite items that are being typed.
    if (!bar.empty() && !owned_.cancelled() &&
        !(source.open() && isatty(STDIN_FILENO) == 1)) {
      console_.ShowProgress(std::move(bar));
    }
    if (!read) continue;
    for (Batch& batch : source.Read()) {
      if (absl::Status status = Submit(std::move(batch)); !status.ok()) {
        source.Fail(std::move(status));
        break;
      }
    }
    // The jobs before a bad line still run, and that may take long.
    if (!source.status().ok()) input_exit = Report(source.status(), console_);
  }

  leaving_.request_stop();
  if (!console_.write_status().ok()) owned_.CancelAll();
  manager_.reset();
  console_.ShowProgress("");
  if (owned_.cancelled()) return kExitFailure;
  const std::lock_guard lock(mutex_);
  console_.Say(tally_.Summary(Clock::now() - start_));
  if (!tracking.ok()) return tracking;
  if (input_exit) return *input_exit;
  if (invocation_.return_on_stuck && got_stuck_) return kExitStuck;
  if (output_lost_) console_.Say("some of the output is incomplete");
  return tally_.all_completed() && !output_lost_ ? kExitSuccess : kExitFailure;
}

}  // namespace

absl::StatusOr<int> Map(const Invocation& invocation, Console& console) {
  const auto submission =
      Submission::Begin(invocation, console, Patience::kEndless);
  if (!submission.ok()) return submission.status();
  JobSource source(invocation, *submission);
  if (invocation.detach) {
    return MapDetached(source, submission->client, invocation.json, console);
  }
  return AttachedMap(invocation, submission->client, console).Run(source);
}

}  // namespace drover::cli
