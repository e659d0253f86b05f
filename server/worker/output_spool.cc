#include "server/worker/output_spool.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace drover::worker {
namespace {

using namespace std::chrono_literals;

// The lead is how far a command may write ahead of its reader or the master.
// It must be more than a reader receives before it acknowledges. The rest of
// the spool file's ring is kept for a command that is stopped: for its last
// output, and for what is in its pipe, which it may have enlarged to 1 MiB.
constexpr int64_t kLeadBytes = 6 * kMiB;
constexpr int64_t kStoppingLeadBytes = kLeadBytes + kMiB / 2;
static_assert(kLeadBytes > kOutputBytesPerCall + int64_t{kMiB});
static_assert(kStoppingLeadBytes + process::kMaxOutputChunkBytes + kMiB <=
              SpoolFile::kRingBytes);

constexpr pool::Duration kFirstHeadPause = 50ms;
constexpr pool::Duration kLongestHeadPause = 30s;
constexpr pool::Duration kFirstTailPause = 1min;
constexpr pool::Duration kLongestTailPause = 1h;
constexpr size_t kMaxMarks = 65'536;

constexpr size_t kOut = static_cast<size_t>(process::StandardStream::kStdout);
constexpr size_t kErr = static_cast<size_t>(process::StandardStream::kStderr);

// Starts a pause if none is running, and returns whether the pause is over.
// Each pause is twice as long as the one before, up to `longest`.
bool PauseIsOver(pool::Duration now, pool::Duration longest,
                 pool::Duration& pause, std::optional<pool::Duration>& end) {
  if (!end) end = now + pause;
  if (now < *end) return false;
  end.reset();
  pause = std::min(2 * pause, longest);
  return true;
}

}  // namespace

OutputSpool::OutputSpool(const OutputLimit& limit, bool has_reader)
    : limit_(limit),
      streams_{StreamState(limit.head_bytes), StreamState(limit.head_bytes)},
      max_lead_(kLeadBytes),
      has_reader_(has_reader),
      head_pause_(kFirstHeadPause),
      tail_pause_(kFirstTailPause) {}

Blocker OutputSpool::FindBlocker(const StreamState& stream,
                                 int64_t max_lead) const {
  // The head of the file is never overwritten.
  const int64_t head = stream.file.head_bytes();
  const auto is_far_behind = [&](int64_t offset) {
    return stream.file.size() - std::max(offset, head) >= max_lead;
  };
  if (discarding_) return Blocker::kNone;
  if (has_reader_ && is_far_behind(stream.acknowledged))
    return Blocker::kReader;
  // The store may keep a longer head than the file's. The excess passes through
  // the ring, and must be sent before it is overwritten.
  const bool head_continues_in_ring =
      std::max(stream.sent, head) < limit_.head_bytes;
  if (head_continues_in_ring && is_far_behind(stream.sent))
    return Blocker::kServer;
  return Blocker::kNone;
}

bool OutputSpool::Write(process::StandardStream stream,
                        std::string_view bytes) {
  MutexLock lock(mutex_);
  StreamState& state = streams_.at(static_cast<size_t>(stream));
  while ((blocker_ = FindBlocker(state, max_lead_)) != Blocker::kNone)
    room_.wait(lock);
  if (stream == process::StandardStream::kStderr) AddMark();
  state.file.Append(bytes);
  const int64_t unsent =
      std::min(state.file.size(), limit_.head_bytes) - state.sent;
  if (unsent >= int64_t{kMaxOutputChunkBytes}) head_due_ = true;
  return std::exchange(awaited_, false) || (head_due_ && unsent > 0);
}

void OutputSpool::AddMark() {
  const SpoolFile& errors = streams_[kErr].file;
  const int64_t stdout_offset = streams_[kOut].file.size();
  if (!marks_.empty() && marks_.back().stdout_offset == stdout_offset) return;
  marks_.push_back({errors.size(), stdout_offset});
  if (marks_.size() < kMaxMarks) return;

  // There are too many marks. Drop those of bytes that the file no longer holds
  // and, if that is not enough, every second one, which makes the order
  // coarser.
  const auto drop_if = [this](auto is_needless) DROVER_REQUIRES(mutex_) {
    size_t kept = 1;
    for (size_t i = 1; i < marks_.size(); ++i) {
      if (i + 1 == marks_.size() || !is_needless(i)) marks_[kept++] = marks_[i];
    }
    marks_.resize(kept);
  };
  drop_if([&](size_t i) DROVER_REQUIRES(mutex_) {
    return errors.NextHeld(marks_[i].stderr_offset) >=
           marks_[i + 1].stderr_offset;
  });
  if (marks_.size() > kMaxMarks * 3 / 4)
    drop_if([](size_t i) { return i % 2 == 1; });
}

int64_t OutputSpool::CopyMarks(Range range, Marks& marks) const {
  auto mark =
      std::ranges::upper_bound(marks_, range.from, {}, &Mark::stderr_offset);
  if (mark != marks_.begin()) --mark;
  for (; mark != marks_.end() && mark->stderr_offset < range.until; ++mark) {
    if (marks.size() == kMaxMarksPerChunk) return mark->stderr_offset;
    v1::OrderMark& copy = *marks.Add();
    copy.set_stderr_offset(mark->stderr_offset);
    copy.set_stdout_offset(mark->stdout_offset);
  }
  return range.until;
}

OutputSpool::Range OutputSpool::Due(const StreamState& stream) const {
  if (discarding_) return {};
  const Range head{stream.file.NextHeld(stream.sent),
                   std::min(stream.file.size(), limit_.head_bytes)};
  if (!head.empty()) return head_due_ ? head : Range();
  return {stream.file.NextHeld(std::max(stream.sent, stream.tail_from)),
          stream.tail_until};
}

bool OutputSpool::HasDue() const {
  return !Due(streams_[kOut]).empty() || !Due(streams_[kErr]).empty();
}

bool OutputSpool::HasUnsentHead() const {
  return std::ranges::any_of(streams_, [this](const StreamState& stream) {
    return stream.sent < std::min(stream.file.size(), limit_.head_bytes);
  });
}

void OutputSpool::MakeTailsDue() {
  head_due_ = true;
  for (StreamState& stream : streams_) {
    stream.tail_until = stream.file.size();
    stream.tail_from = stream.tail_until - limit_.tail_bytes;
    if (has_reader_)
      stream.tail_from = std::min(stream.tail_from, stream.acknowledged);
    stream.tail_from = std::max(stream.tail_from, limit_.head_bytes);
  }
}

bool OutputSpool::FlushIfDue(pool::Duration running_for) {
  const MutexLock lock(mutex_);
  const bool tail_grew =
      std::ranges::any_of(streams_, [this](const StreamState& stream) {
        return stream.file.size() >
               std::max(stream.tail_until, limit_.head_bytes);
      });
  if (tail_grew && PauseIsOver(running_for, kLongestTailPause, tail_pause_,
                               next_tail_flush_)) {
    MakeTailsDue();
    return HasDue();
  }
  if (head_due_ || !HasUnsentHead()) return false;
  head_due_ = PauseIsOver(running_for, kLongestHeadPause, head_pause_,
                          next_head_flush_);
  return head_due_;
}

void OutputSpool::FlushAll() {
  const MutexLock lock(mutex_);
  MakeTailsDue();
}

bool OutputSpool::has_due() const {
  const MutexLock lock(mutex_);
  return HasDue();
}

std::optional<v1::Output> OutputSpool::Take(size_t max_bytes) {
  const MutexLock lock(mutex_);
  // Send standard error first, because its marks tell the master how to order
  // the standard output that follows.
  const size_t index = Due(streams_[kErr]).empty() ? kOut : kErr;
  StreamState& stream = streams_.at(index);
  Range range = Due(stream);
  if (range.empty()) return std::nullopt;
  range.until =
      std::min(range.until, range.from + static_cast<int64_t>(std::min(
                                             max_bytes, kMaxOutputChunkBytes)));
  v1::Output piece;
  piece.set_stream(index == kOut ? v1::Output::STDOUT : v1::Output::STDERR);
  if (index == kErr) range.until = CopyMarks(range, *piece.mutable_marks());
  piece.set_offset(range.from);
  piece.set_data(stream.file.Read(range.from, range.until));
  stream.sent = range.from + std::ssize(piece.data());
  if (!HasUnsentHead()) head_due_ = false;
  room_.notify_one();
  return piece;
}

std::optional<v1::OutputAnswer> OutputSpool::Read(const v1::OutputQuery& query,
                                                  bool may_wait) {
  const MutexLock lock(mutex_);
  v1::OutputAnswer answer;
  for (const size_t index : {kOut, kErr}) {
    StreamState& stream = streams_.at(index);
    const auto& asked =
        index == kOut ? query.stdout_part() : query.stderr_part();
    auto& part = index == kOut ? *answer.mutable_stdout_part()
                               : *answer.mutable_stderr_part();
    if (asked.acknowledged() > stream.acknowledged) {
      stream.acknowledged = asked.acknowledged();
      room_.notify_one();
    }
    const int64_t size = stream.file.size();
    Range range{.from = stream.file.NextHeld(
                    std::clamp<int64_t>(asked.offset(), 0, size))};
    range.until = std::min(
        size, range.from + std::clamp<int64_t>(asked.max_bytes(), 0, kMiB));
    if (index == kErr && !range.empty())
      range.until = CopyMarks(range, *part.mutable_marks());
    part.set_offset(range.from);
    part.set_data(stream.file.Read(range.from, range.until));
    part.set_written(size);
    part.set_sent(stream.sent);
    may_wait = may_wait && range.empty();
  }
  if (!may_wait) return answer;
  awaited_ = true;
  return std::nullopt;
}

bool OutputSpool::needs_reader() const {
  const MutexLock lock(mutex_);
  return FindBlocker(streams_[kOut], kLeadBytes / 2) == Blocker::kReader ||
         FindBlocker(streams_[kErr], kLeadBytes / 2) == Blocker::kReader;
}

void OutputSpool::DropReader() {
  const MutexLock lock(mutex_);
  has_reader_ = false;
  room_.notify_one();
}

void OutputSpool::RaiseMaxLead(int64_t bytes) {
  const MutexLock lock(mutex_);
  max_lead_ = std::max(max_lead_, bytes);
  room_.notify_one();
}

void OutputSpool::MakeRoomToStop() { RaiseMaxLead(kStoppingLeadBytes); }

void OutputSpool::MakeRoomToEnd() {
  RaiseMaxLead(std::numeric_limits<int64_t>::max());
}

void OutputSpool::Discard() {
  const MutexLock lock(mutex_);
  discarding_ = true;
  room_.notify_one();
}

int64_t OutputSpool::written(process::StandardStream stream) const {
  const MutexLock lock(mutex_);
  return streams_.at(static_cast<size_t>(stream)).file.size();
}

std::string OutputSpool::LastBytes(process::StandardStream stream) const {
  const MutexLock lock(mutex_);
  const SpoolFile& file = streams_.at(static_cast<size_t>(stream)).file;
  return file.Read(std::max<int64_t>(0, file.size() - int64_t{kLastBytes}),
                   file.size());
}

}  // namespace drover::worker
