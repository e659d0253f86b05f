#include "server/master/core/disk_space_guard.h"

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/log/log.h"

namespace drover {
namespace {

// How much free space each kind of write must leave, in quarters of the
// reserve's size. New jobs leave more than all of it, so that they stop before
// the reserve is touched.
constexpr int kLeftByNewJobs = 5;
constexpr int kLeftByResults = 2;
constexpr int kLeftByCancels = 1;

// Roughly the bytes that one change of a job adds to the store.
constexpr int64_t kChangeBytes = 128;

// SQLite writes everything twice: to its write-ahead log, and from there to the
// database file.
int64_t BytesToWrite(size_t changes, size_t bytes) {
  return 2 * static_cast<int64_t>(changes * kChangeBytes + bytes);
}

int64_t BytesToWrite(const v1::WorkerMessage& message) {
  size_t bytes = 0;
  for (const v1::Output& chunk : message.output()) bytes += chunk.data().size();
  for (const v1::Report& report : message.reports()) {
    bytes += report.has_diagnosis()
                 ? report.ByteSizeLong()
                 : report.result().payload().size() +
                       report.result().failure().message().size();
  }
  return BytesToWrite(message.output_size() + message.reports_size(), bytes);
}

// Strips a report down to the fact that the attempt has started. That much must
// be recorded, or the job would run again when its worker leaves, even if it is
// at_most_once.
void ReduceToStart(v1::Report& report) {
  report.set_kind(v1::Report::STARTED);
  report.clear_result();
  report.clear_diagnosis();
}

absl::Status DiskIsFull(const char* consequence) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the store's disk is full, so ", consequence,
                   "; free some space, or lower retention.max_size"));
}

}  // namespace

int64_t DiskSpaceGuard::AvailableBytes(int quarters) const {
  const DiskSpace disk_space = store_.disk_space();
  return disk_space.free_bytes - disk_space.reserve_bytes * quarters / 4;
}

bool DiskSpaceGuard::TryReserve(int64_t bytes, int quarters,
                                Reservation& reservation) {
  // While a commit is being written, it counts twice: as a reservation and as
  // used space. A small cancel ignores reservations, so that this cannot make
  // it fail.
  constexpr int64_t kSmallBytes = 16'384;
  const bool is_small_cancel =
      quarters == kLeftByCancels && bytes <= kSmallBytes;
  const int64_t taken = is_small_cancel ? 0 : admitted_bytes_.load();
  if (taken + bytes > AvailableBytes(quarters)) return false;
  const bool is_new_work = quarters == kLeftByNewJobs;
  if (is_new_work && results_wait_) return false;
  reservation.guard_ = this;
  reservation.bytes_ += bytes;
  admitted_bytes_ += bytes;
  return true;
}

bool DiskSpaceGuard::Admit(QueuedInput& queued, Reservation& reservation) {
  const char* refused = nullptr;
  if (auto* from = std::get_if<input::FromWorker>(&queued.input)) {
    Admit(*from, reservation);
  } else if (const auto* submit = std::get_if<input::Submit>(&queued.input)) {
    const Submission& batch = *submit->submission;
    if (!TryReserve(BytesToWrite(batch.jobs.size(), batch.bytes),
                    kLeftByNewJobs, reservation))
      refused = "new jobs are refused";
  } else if (const auto* cancel = std::get_if<input::Cancel>(&queued.input)) {
    if (!TryReserve(BytesToWrite(cancel->jobs.size(), 0), kLeftByCancels,
                    reservation))
      refused = "no more jobs can be cancelled until old ones are removed";
  } else if (const auto* reschedule =
                 std::get_if<input::Reschedule>(&queued.input)) {
    const RescheduleSet& set = reschedule->reschedule_set;
    if (!TryReserve(BytesToWrite(set.jobs.size() + set.dependants.size(), 0),
                    kLeftByNewJobs, reservation))
      refused = "no job is run again";
  } else if (const auto* closed =
                 std::get_if<input::ChannelClosed>(&queued.input)) {
    const MutexLock lock(mutex_);
    deferred_.erase(closed->channel);
  }
  if (refused != nullptr) queued.done(DiskIsFull(refused));
  return refused == nullptr;
}

void DiskSpaceGuard::Admit(input::FromWorker& from, Reservation& reservation) {
  v1::WorkerMessage& message = from.message;
  // An acknowledgement covers all earlier messages. So once one message of a
  // channel has been deferred, every later one must be too.
  MutexLock lock(mutex_);
  const bool was_deferred = deferred_.contains(from.channel);
  lock.unlock();
  if (!was_deferred) {
    if (stopping_ && from.local) return AdmitWhatFits(message, reservation);
    // A message without a sequence number is never sent again, so it cannot be
    // deferred.
    const int64_t bytes = message.sequence() == 0 ? 0 : BytesToWrite(message);
    if (bytes == 0 || TryReserve(bytes, kLeftByResults, reservation)) return;
    // The messages of a closed channel are dropped anyway.
    if (channels_.Find(from.channel) == nullptr) return;
    const MutexLock relock(mutex_);
    deferred_[from.channel] = bytes;
  }
  // The message is deferred. Only the starts and the progress of attempts get
  // through. A RETURNED attempt never started, so its report is dropped.
  message.clear_output();
  auto& reports = *message.mutable_reports();
  reports.erase(std::remove_if(reports.begin(), reports.end(),
                               [](const v1::Report& report) {
                                 return report.kind() == v1::Report::RETURNED;
                               }),
                reports.end());
  for (v1::Report& report : reports) {
    if (report.kind() != v1::Report::PROGRESS) ReduceToStart(report);
  }
  // Without a sequence number the message is not acknowledged. A goodbye keeps
  // its number, because that worker will never send its results again anyway.
  if (!message.goodbye()) message.clear_sequence();
  // New credit assumes that the message's reports were applied. The credit of a
  // hello is kept, because it comes before the reports and is required.
  if (!message.has_hello()) message.clear_credit();
}

void DiskSpaceGuard::AdmitWhatFits(v1::WorkerMessage& message,
                                   Reservation& reservation) {
  google::protobuf::RepeatedPtrField<v1::Output> output;
  output.Swap(message.mutable_output());
  for (v1::Output& chunk : output) {
    if (!jobs_missing_output_.contains(chunk.job_id()) &&
        TryReserve(BytesToWrite(1, chunk.data().size()), kLeftByResults,
                   reservation)) {
      *message.add_output() = std::move(chunk);
    } else {
      jobs_missing_output_.insert(chunk.job_id());
    }
  }
  for (v1::Report& report : *message.mutable_reports()) {
    if (report.kind() != v1::Report::ENDED) continue;
    // This is the last chance to store a result, so it may use as much of the
    // reserve as a cancel.
    if (!jobs_missing_output_.contains(report.job_id()) &&
        TryReserve(BytesToWrite(1, report.ByteSizeLong()), kLeftByCancels,
                   reservation)) {
      continue;
    }
    ReduceToStart(report);
    Log(LogLevel::kError,
        "the disk has no room for a job's output or result, so the job counts "
        "as interrupted",
        {{"job", report.job_id()}});
  }
}

void DiskSpaceGuard::PrepareToStop() {
  stopping_ = true;
  MutexLock lock(mutex_);
  const auto deferred = deferred_;
  lock.unlock();
  // The built-in worker reconnects, and sends its unacknowledged results again.
  for (const auto& [id, bytes] : deferred) {
    if (const auto channel = channels_.Find(id);
        channel != nullptr && channel->local)
      channels_.Close(id, DiskIsFull("only the results that fit are kept"));
  }
}

void DiskSpaceGuard::Recheck() {
  std::vector<ChannelId> resumed;
  {
    const MutexLock lock(mutex_);
    for (const auto& [channel, bytes] : deferred_) {
      if (bytes <= AvailableBytes(kLeftByResults)) resumed.push_back(channel);
    }
    results_wait_ = resumed.size() < deferred_.size();
  }
  // A channel stays in `deferred_` until Admit sees its ChannelClosed, because
  // more of its messages may be queued.
  for (const ChannelId channel : resumed) {
    channels_.Close(channel, absl::UnavailableError(
                                 "the store's disk has room again for the "
                                 "results that it did not take"));
  }

  const absl::Status refusal = CheckRoomForNewJobs();
  const bool full = !refusal.ok();
  if (std::exchange(was_full_, full) == full) return;
  if (!full) return Log(LogLevel::kInfo, "the store's disk has room again");
  Log(LogLevel::kError, "no room for new jobs",
      {{"why", std::string(refusal.message())}});
}

absl::Status DiskSpaceGuard::CheckRoomForNewJobs() const {
  // This is about the least space that a job takes.
  constexpr size_t kSmallJobBytes = 4096;
  if (!results_wait_ &&
      BytesToWrite(1, kSmallJobBytes) <= AvailableBytes(kLeftByNewJobs)) {
    return absl::OkStatus();
  }
  return DiskIsFull(
      "new jobs are refused, and results may have to wait at their workers");
}

}  // namespace drover
