#include "server/master/core/attachments.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/master/core/store_stream.h"
#include "server/model/packed.h"
#include "server/model/saved_state.h"
#include "server/model/validation.h"
#include "server/store/entry_table.h"

namespace drover {
namespace {

using std::chrono::seconds;
using IdRanges = google::protobuf::RepeatedPtrField<v1::JobIdRange>;

constexpr Duration kAttachmentTick = seconds(1);
// How long clients get to attach again after a start. A client tries to
// reconnect at least every 2 seconds.
constexpr Duration kReconnectGrace = seconds(10);
constexpr Duration kDefaultLinger = seconds(60);
// A live client makes contact every 15 seconds. If a stream breaks after this
// much silence, its client did not exit, but is frozen or cut off. Such an
// attachment lingers for the longest time.
constexpr Duration kSilentAfter = seconds(45);
constexpr Duration kLongestLinger = std::chrono::hours(24);

absl::Status ValidateRanges(const char* field, const IdRanges& ranges) {
  int64_t jobs = 0;
  for (const v1::JobIdRange& range : ranges) {
    if (range.first() < 1 || range.last() < range.first()) {
      return absl::InvalidArgumentError(absl::StrCat(
          field, " has a range from ", range.first(), " to ", range.last()));
    }
    // Each range is capped so that the sum cannot overflow.
    jobs += std::min(range.last() - range.first() + 1, kMaxUnfinishedJobs + 1);
  }
  if (jobs <= kMaxUnfinishedJobs) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(field, " has over ", kMaxUnfinishedJobs, " jobs"));
}

absl::Status CheckRangeLimit(const JobIdRanges& kept) {
  if (kept.ranges().size() <= kMaxRangesPerAttachment) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the limit is ", kMaxRangesPerAttachment,
                   " separate ranges of ids for an attachment"));
}

}  // namespace

// The stream of an Attach call. Its first message is empty, and confirms the
// attachment. The later ones carry notices.
class Attachments::NoticeStream final : public StoreStream<v1::AttachResponse> {
 public:
  using StoreStream::StoreStream;

  // Queues a notice. It replaces an unsent notice of the same job and kind.
  void Push(const v1::AttachmentNotice& notice) {
    {
      const MutexLock lock(mutex_);
      unsent_[{notice.job_id(), notice.kind()}] = notice;
    }
    Notify({});
  }

 private:
  static constexpr int kNoticesPerMessage = 10'000;

  absl::StatusOr<PullResult> Pull(v1::AttachResponse& response) override {
    if (!std::exchange(sent_first_message_, true)) return PullResult::kMessage;
    const MutexLock lock(mutex_);
    while (!unsent_.empty() && response.notices_size() < kNoticesPerMessage)
      *response.add_notices() = unsent_.extract(unsent_.begin()).mapped();
    return response.notices().empty() ? PullResult::kCaughtUp
                                      : PullResult::kMessage;
  }

  bool sent_first_message_ = false;
  Mutex mutex_;
  std::map<std::pair<int64_t, int>, v1::AttachmentNotice> unsent_
      DROVER_GUARDED_BY(mutex_);
};

absl::Status Attachments::Start() {
  DROVER_ASSIGN_OR_RETURN(const auto snapshot, context_.store.Read());
  DROVER_ASSIGN_OR_RETURN(
      const std::vector<SavedState> saved_states,
      SavedStatesWithPrefix(*snapshot,
                            std::string(kAttachmentSavedStatePrefix)));
  const SteadyTime now = Instant::Now().steady;
  const MutexLock lock(mutex_);
  // A store that has never had a job has no clients to wait for.
  awaiting_until_ = snapshot->head().last_job ? now + kReconnectGrace : now;
  for (const SavedState& saved_state : saved_states) {
    record::Attachment stored;
    DROVER_RETURN_IF_ERROR(ParseStored(saved_state.value(), stored));
    entries_[saved_state.key().substr(kAttachmentSavedStatePrefix.size())] = {
        .kept = JobIdRanges(stored),
        .suspended = stored.suspended(),
        .linger = kDefaultLinger,
        .ends_at = now + (stored.suspended() ? kLongestLinger : kDefaultLinger),
        .has_saved_state = true};
  }
  context_.alarms.PostAfter(kAttachmentTick, [this] { Tick(); });
  return absl::OkStatus();
}

void Attachments::Stop() {
  std::vector<std::shared_ptr<NoticeStream>> streams;
  MutexLock lock(mutex_);
  stopped_ = true;
  for (const auto& [name, entry] : entries_) {
    if (auto stream = entry.stream.lock()) streams.push_back(std::move(stream));
  }
  lock.unlock();
  for (const auto& stream : streams) stream->Abort(ShuttingDown());
}

absl::StatusOr<Attachments::Entry*> Attachments::RecordContact(
    const std::string& name) {
  if (stopped_) return ShuttingDown();
  if (entries_.size() >= kMaxAttachments && !entries_.contains(name)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the limit is ", kMaxAttachments, " attachments"));
  }
  const SteadyTime now = Instant::Now().steady;
  const auto [found, is_new] = entries_.try_emplace(name);
  Entry& entry = found->second;
  if (is_new) entry = {.linger = kDefaultLinger, .created_at = now};
  entry.last_contact = now;
  if (entry.stream.expired()) entry.ends_at = now + entry.linger;
  return &entry;
}

Attachments::Entries::iterator Attachments::EraseEntry(
    Entries::iterator entry) {
  if (entry->second.has_saved_state) {
    dirty_.insert(entry->first);
  } else {
    dirty_.erase(entry->first);
  }
  return entries_.erase(entry);
}

std::shared_ptr<Stream<v1::AttachResponse>> Attachments::Attach(
    const v1::AttachRequest& request) {
  auto stream = std::make_shared<NoticeStream>(context_);
  if (const absl::Status status = Connect(request, stream); !status.ok())
    stream->Abort(status);
  return stream;
}

absl::Status Attachments::Connect(const v1::AttachRequest& request,
                                  const std::shared_ptr<NoticeStream>& stream) {
  DROVER_RETURN_IF_ERROR(ValidateAttachmentName("name", request.name()));
  DROVER_RETURN_IF_ERROR(ValidateRanges("keep", request.keep()));
  DROVER_RETURN_IF_ERROR(ValidateDuration("linger", request.linger()));
  MutexLock lock(mutex_);
  DROVER_ASSIGN_OR_RETURN(Entry * entry, RecordContact(request.name()));
  JobIdRanges kept = entry->kept;
  for (const v1::JobIdRange& range : request.keep())
    kept.Add(JobId(range.first()), JobId(range.last()));
  DROVER_RETURN_IF_ERROR(CheckRangeLimit(kept));
  entry->kept = std::move(kept);
  if (request.has_linger())
    entry->linger = std::min(FromProto(request.linger()), kLongestLinger);
  entry->ends_at.reset();
  dirty_.insert(request.name());
  const auto replaced = std::exchange(entry->stream, stream).lock();
  lock.unlock();
  // If this call was delayed, the replaced stream may be the one that the
  // client is using. UNAVAILABLE makes the client attach again.
  if (replaced != nullptr)
    replaced->Abort(absl::UnavailableError("another call has attached"));
  return absl::OkStatus();
}

void Attachments::Update(const v1::UpdateAttachmentRequest& request,
                         const Done<v1::UpdateAttachmentResponse>& done) {
  if (absl::Status status = ApplyUpdate(request); !status.ok())
    return done(std::move(status));
  if (!request.has_suspended()) return done(v1::UpdateAttachmentResponse());
  WriteSavedStates([done](const absl::StatusOr<Reply>& written) {
    if (!written.ok()) return done(written.status());
    done(v1::UpdateAttachmentResponse());
  });
}

absl::Status Attachments::ApplyUpdate(
    const v1::UpdateAttachmentRequest& request) {
  DROVER_RETURN_IF_ERROR(ValidateAttachmentName("name", request.name()));
  DROVER_RETURN_IF_ERROR(ValidateRanges("release", request.release()));
  if (request.input().data().size() > kMaxInputPieceBytes ||
      request.input().problem().size() > kMaxFailureMessageBytes) {
    return absl::InvalidArgumentError(
        "input.data is over 1 MiB, or input.problem is over 4 KiB");
  }
  const MutexLock lock(mutex_);
  DROVER_ASSIGN_OR_RETURN(Entry * entry, RecordContact(request.name()));
  if (request.detach()) {
    EraseEntry(entries_.find(request.name()));
    return absl::OkStatus();
  }
  for (const v1::JobIdRange& range : request.release()) {
    const JobId first(range.first());
    const JobId last(range.last());
    // Releasing the middle of a range splits it in two. An attachment that is
    // over its limit of ranges keeps those jobs instead.
    const bool over_limit = !CheckRangeLimit(entry->kept).ok();
    if (over_limit && entry->kept.Contains(first - 1) &&
        entry->kept.Contains(last + 1)) {
      continue;
    }
    entry->kept.Remove(first, last);
    entry->reading.erase(entry->reading.lower_bound(first),
                         entry->reading.upper_bound(last));
  }
  if (request.has_suspended()) entry->suspended = request.suspended();
  if (request.has_suspended() || !request.release().empty())
    dirty_.insert(request.name());
  return absl::OkStatus();
}

void Attachments::Keep(const std::string& name, std::span<const JobId> jobs) {
  const MutexLock lock(mutex_);
  const absl::StatusOr<Entry*> entry = RecordContact(name);
  // The client gets the same error from its Attach call.
  if (!entry.ok()) return;
  // Add each run of consecutive ids as one range.
  for (auto first = jobs.begin(); first != jobs.end();) {
    auto last = first;
    while (last + 1 != jobs.end() && last[1] == *last + 1) ++last;
    (*entry)->kept.Add(*first, *last);
    first = last + 1;
  }
  dirty_.insert(name);
}

void Attachments::NoteReading(const std::string& name, JobId job,
                              int32_t attempt) {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry != entries_.end() && entry->second.kept.Contains(job))
    entry->second.reading[job] = attempt;
}

bool Attachments::Notify(const std::string& name,
                         const v1::AttachmentNotice& notice) {
  MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return Instant::Now().steady < awaiting_until_;
  const std::shared_ptr<NoticeStream> stream = entry->second.stream.lock();
  lock.unlock();
  if (stream != nullptr) stream->Push(notice);
  return true;
}

bool Attachments::awaiting_clients() const {
  const MutexLock lock(mutex_);
  return Instant::Now().steady < awaiting_until_;
}

std::vector<JobId> Attachments::KeptAmong(std::span<const JobId> jobs) const {
  std::vector<JobId> kept;
  if (jobs.empty()) return kept;
  const MutexLock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    const auto& ranges = entry.kept.ranges();
    auto range = ranges.upper_bound(jobs.front());
    if (range != ranges.begin()) --range;
    for (; range != ranges.end() && range->first <= jobs.back(); ++range) {
      kept.insert(kept.end(), std::ranges::lower_bound(jobs, range->first),
                  std::ranges::upper_bound(jobs, range->second));
    }
  }
  SortDistinct(kept);
  return kept;
}

void Attachments::RetainUnreadAttempts(
    std::map<JobId, int32_t>& old_attempts) const {
  if (old_attempts.empty()) return;
  const MutexLock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    for (const auto& [job, attempt] : entry.reading) {
      const auto old = old_attempts.find(job);
      if (old != old_attempts.end())
        old->second = std::min(old->second, attempt);
    }
  }
}

absl::StatusOr<std::vector<JobId>> Attachments::JobsOf(const std::string& name,
                                                       JobId last) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end())
    return absl::NotFoundError("the attachment has ended");
  return entry->second.kept.Ids(last);
}

std::vector<JobId> Attachments::FirstJobsOf(const std::string& name,
                                            size_t limit) const {
  std::vector<JobId> jobs;
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return jobs;
  for (const auto& [first, last] : entry->second.kept.ranges()) {
    for (int64_t i = 0; i <= last - first; ++i) {
      if (jobs.size() == limit) return jobs;
      jobs.push_back(first + i);
    }
  }
  return jobs;
}

void Attachments::Tick() {
  const SteadyTime now = Instant::Now().steady;
  MutexLock lock(mutex_);
  if (stopped_) return;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    if (!entry.ends_at && entry.stream.expired()) {
      const bool silent = now - entry.last_contact >= kSilentAfter;
      entry.ends_at = now + (silent ? kLongestLinger : entry.linger);
    }
    next = entry.ends_at && now >= *entry.ends_at ? EraseEntry(next)
                                                  : std::next(next);
  }
  const bool dirty = !dirty_.empty();
  lock.unlock();
  if (dirty) WriteSavedStates([](const auto& /*written*/) {});
  context_.alarms.PostAfter(kAttachmentTick, [this] { Tick(); });
}

void Attachments::WriteSavedStates(const Done<Reply>& done) {
  const SteadyTime now = Instant::Now().steady;
  input::WriteSavedStates write;
  std::vector<std::string> names;
  MutexLock lock(mutex_);
  for (const std::string& name : dirty_) {
    SavedStateWrite saved_state{
        .key = std::string(kAttachmentSavedStatePrefix) + name};
    if (const auto found = entries_.find(name); found != entries_.end()) {
      Entry& entry = found->second;
      const bool is_new = now - entry.created_at < kAttachmentTick;
      if (is_new && !entry.suspended && !entry.has_saved_state) continue;
      entry.has_saved_state = true;
      record::Attachment stored;
      entry.kept.Store(stored);
      stored.set_suspended(entry.suspended);
      saved_state.value = stored.SerializeAsString();
    }
    write.saved_states.push_back(std::move(saved_state));
    names.push_back(name);
  }
  for (const std::string& name : names) dirty_.erase(name);
  const auto finish = [this, names = std::move(names),
                       done](const absl::StatusOr<Reply>& written) {
    if (!written.ok()) {
      const MutexLock relock(mutex_);
      dirty_.insert(names.begin(), names.end());
    }
    done(written);
  };
  // Posting under the lock keeps an older state from overwriting a newer one.
  const absl::Status posted = context_.CallScheduler(std::move(write), finish);
  lock.unlock();
  if (!posted.ok()) finish(posted);
}

}  // namespace drover
