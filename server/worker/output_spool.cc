#include "server/worker/output_spool.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "client/base/limits.h"
#include "server/worker/saved_values.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;

// A command must be able to write more than a reader receives before it
// acknowledges.
static_assert(process::kLeadBytes > kOutputBytesPerCall + int64_t{kMiB});
static_assert(process::kSpoolTailBytes >= kMaxOutputTailBytes);

constexpr pool::Duration kFirstHeadPause = 50ms;
constexpr pool::Duration kLongestHeadPause = 30s;
constexpr pool::Duration kFirstTailPause = 1min;
constexpr pool::Duration kLongestTailPause = 1h;
constexpr size_t kMaxMarks = 65'536;

constexpr size_t kOut = static_cast<size_t>(process::StandardStream::kStdout);
constexpr size_t kErr = static_cast<size_t>(process::StandardStream::kStderr);

process::SpoolStream StreamAt(size_t index) {
  return static_cast<process::SpoolStream>(index);
}

// How much of the beginning of a stream the helper holds. The store may keep a
// longer head. The excess must be stored before the helper may drop it.
int64_t SpooledHead(const OutputLimit& limit) {
  return std::min(limit.head_bytes, process::kMaxSpoolHeadBytes);
}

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
      has_reader_(has_reader),
      head_pause_(kFirstHeadPause),
      tail_pause_(kFirstTailPause) {}

void OutputSpool::SetHelper(std::shared_ptr<const process::Helper> helper) {
  const MutexLock lock(mutex_);
  helper_ = std::move(helper);
  if (helper_ == nullptr) return;
  if (SavedIn(*helper_, Saved::kReaderGone) != 0) has_reader_ = false;
  for (const size_t index : {kOut, kErr}) {
    StreamState& stream = streams_.at(index);
    stream.sent = stream.stored =
        SavedIn(*helper_, Saved::kStdoutStored, index);
    stream.acknowledged = std::max<int64_t>(
        stream.acknowledged, SavedIn(*helper_, Saved::kStdoutRead, index));
    helper_->spool().StateOf(StreamAt(index)).head_bytes = SpooledHead(limit_);
  }
  Publish();
}

int64_t OutputSpool::NeededFrom(const StreamState& stream) const {
  if (discarding_) return process::kNothingNeeded;
  const int64_t unread =
      has_reader_ ? stream.acknowledged : process::kNothingNeeded;
  const bool head_is_incomplete =
      std::max(stream.stored, SpooledHead(limit_)) < limit_.head_bytes;
  return head_is_incomplete ? std::min(unread, stream.stored) : unread;
}

void OutputSpool::Publish() {
  reader_moved_.notify_one();
  if (helper_ == nullptr) return;
  for (const size_t index : {kOut, kErr}) {
    const StreamState& stream = streams_.at(index);
    SavedIn(*helper_, Saved::kStdoutStored, index) = stream.stored;
    SavedIn(*helper_, Saved::kStdoutRead, index) = stream.acknowledged;
    helper_->SetNeededFrom(StreamAt(index), NeededFrom(stream));
  }
  SavedIn(*helper_, Saved::kReaderGone) = has_reader_ ? 0 : 1;
}

bool OutputSpool::Update(const process::SpoolSizes& sizes) {
  const MutexLock lock(mutex_);
  bool grew = false;
  bool has_unsent = false;
  for (const size_t index : {kOut, kErr}) {
    StreamState& stream = streams_.at(index);
    grew |= std::exchange(stream.size, sizes.at(index)) != sizes.at(index);
    const int64_t unsent =
        std::min(stream.size, limit_.head_bytes) - stream.sent;
    if (unsent >= int64_t{kMaxOutputChunkBytes}) head_due_ = true;
    has_unsent |= unsent > 0;
  }
  while (marks_read_ < sizes.back()) {
    const auto [offset, bytes] =
        helper_->spool().Read(process::SpoolStream::kMarks, marks_read_,
                              sizes.back(), process::kSpoolBlockBytes);
    process::OrderMark mark;
    for (size_t i = 0; i + sizeof mark <= bytes.size(); i += sizeof mark) {
      std::memcpy(&mark, &bytes[i], sizeof mark);
      AddMark(mark);
    }
    marks_read_ = offset + std::ssize(bytes);
  }
  return grew && (std::exchange(awaited_, false) || (head_due_ && has_unsent));
}

int64_t OutputSpool::NextHeld(size_t index, int64_t offset) const {
  if (offset < SpooledHead(limit_)) return offset;
  const StreamState& stream = streams_.at(index);
  return std::max(offset, std::min(stream.size - process::kSpoolTailBytes,
                                   NeededFrom(stream)));
}

void OutputSpool::AddMark(process::OrderMark mark) {
  marks_.push_back(mark);
  if (marks_.size() < kMaxMarks) return;

  // There are too many marks. Drop those of bytes that the spool no longer
  // holds and, if that is not enough, every second one, which makes the order
  // coarser.
  const auto drop_if = [this](auto is_needless) DROVER_REQUIRES(mutex_) {
    size_t kept = 1;
    for (size_t i = 1; i < marks_.size(); ++i) {
      if (i + 1 == marks_.size() || !is_needless(i)) marks_[kept++] = marks_[i];
    }
    marks_.resize(kept);
  };
  drop_if([&](size_t i) DROVER_REQUIRES(mutex_) {
    return NextHeld(kErr, marks_[i].stderr_offset) >=
           marks_[i + 1].stderr_offset;
  });
  if (marks_.size() > kMaxMarks * 3 / 4)
    drop_if([](size_t i) { return i % 2 == 1; });
}

int64_t OutputSpool::CopyMarks(Range range, Marks& marks) const {
  auto mark = std::ranges::upper_bound(marks_, range.from, {},
                                       &process::OrderMark::stderr_offset);
  if (mark != marks_.begin()) --mark;
  for (; mark != marks_.end() && mark->stderr_offset < range.until; ++mark) {
    if (marks.size() == kMaxMarksPerChunk) return mark->stderr_offset;
    v1::OrderMark& copy = *marks.Add();
    copy.set_stderr_offset(mark->stderr_offset);
    copy.set_stdout_offset(mark->stdout_offset);
  }
  return range.until;
}

process::SpoolReader::Piece OutputSpool::ReadPiece(size_t index, Range range,
                                                   int64_t max_bytes,
                                                   Marks& marks) const {
  range.from = NextHeld(index, range.from);
  if (range.empty()) return {.offset = range.from};
  process::SpoolReader::Piece piece = helper_->spool().Read(
      StreamAt(index), range.from, range.until, max_bytes);
  if (index == kErr && !piece.bytes.empty()) {
    const Range read{piece.offset, piece.offset + std::ssize(piece.bytes)};
    piece.bytes.resize(CopyMarks(read, marks) - read.from);
  }
  return piece;
}

OutputSpool::Range OutputSpool::Due(size_t index) const {
  if (discarding_) return {};
  const StreamState& stream = streams_.at(index);
  const Range head{NextHeld(index, stream.sent),
                   std::min(stream.size, limit_.head_bytes)};
  if (!head.empty()) return head_due_ ? head : Range();
  return {NextHeld(index, std::max(stream.sent, stream.tail_from)),
          stream.tail_until};
}

bool OutputSpool::HasDue() const {
  return !Due(kOut).empty() || !Due(kErr).empty();
}

bool OutputSpool::HasUnsentHead() const {
  return std::ranges::any_of(streams_, [this](const StreamState& stream) {
    return stream.sent < std::min(stream.size, limit_.head_bytes);
  });
}

void OutputSpool::MakeTailsDue() {
  head_due_ = true;
  for (StreamState& stream : streams_) {
    stream.tail_until = stream.size;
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
        return stream.size > std::max(stream.tail_until, limit_.head_bytes);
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
  const size_t index = Due(kErr).empty() ? kOut : kErr;
  const Range range = Due(index);
  if (range.empty()) return std::nullopt;
  v1::Output output;
  process::SpoolReader::Piece piece =
      ReadPiece(index, range,
                static_cast<int64_t>(std::min(max_bytes, kMaxOutputChunkBytes)),
                *output.mutable_marks());
  streams_.at(index).sent = piece.offset + std::ssize(piece.bytes);
  if (!HasUnsentHead()) head_due_ = false;
  // A flood may have pushed these bytes out of the spool just now.
  if (piece.bytes.empty()) return std::nullopt;
  output.set_stream(index == kOut ? v1::Output::STDOUT : v1::Output::STDERR);
  output.set_offset(piece.offset);
  output.set_data(std::move(piece.bytes));
  return output;
}

void OutputSpool::NoteStored(v1::Output::Stream stream, int64_t end) {
  const MutexLock lock(mutex_);
  streams_.at(stream == v1::Output::STDOUT ? kOut : kErr).stored = end;
  Publish();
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
      Publish();
    }
    process::SpoolReader::Piece piece = ReadPiece(
        index,
        {std::clamp<int64_t>(asked.offset(), 0, stream.size), stream.size},
        std::clamp<int64_t>(asked.max_bytes(), 0, kMiB), *part.mutable_marks());
    may_wait = may_wait && piece.bytes.empty();
    part.set_offset(piece.offset);
    part.set_data(std::move(piece.bytes));
    part.set_written(stream.size);
    part.set_sent(stream.sent);
  }
  if (!may_wait) return answer;
  awaited_ = true;
  return std::nullopt;
}

bool OutputSpool::ReaderIsBehindBy(int64_t bytes) const {
  return has_reader_ && !discarding_ &&
         std::ranges::any_of(streams_, [&](const StreamState& stream) {
           return stream.size -
                      std::max(stream.acknowledged, SpooledHead(limit_)) >=
                  bytes;
         });
}

bool OutputSpool::needs_reader() const {
  const MutexLock lock(mutex_);
  return ReaderIsBehindBy(process::kLeadBytes / 2);
}

Blocker OutputSpool::blocker() const {
  const MutexLock lock(mutex_);
  if (awaiting_reader_) return Blocker::kReader;
  // The first test spares the watchdog a look at the shared memory.
  if (std::max(streams_[kOut].size, streams_[kErr].size) <
          process::kLeadBytes ||
      !helper_->state().waits_for_room)
    return Blocker::kNone;
  return ReaderIsBehindBy(process::kLeadBytes) ? Blocker::kReader
                                               : Blocker::kServer;
}

void OutputSpool::DropReader() {
  const MutexLock lock(mutex_);
  has_reader_ = false;
  Publish();
}

void OutputSpool::AwaitReader() {
  MutexLock lock(mutex_);
  while ((awaiting_reader_ =
              may_await_reader_ && ReaderIsBehindBy(kMaxOutputTailBytes))) {
    reader_moved_.wait(lock);
  }
}

void OutputSpool::StopAwaitingReader() {
  const MutexLock lock(mutex_);
  may_await_reader_ = false;
  reader_moved_.notify_one();
}

void OutputSpool::Discard() {
  const MutexLock lock(mutex_);
  discarding_ = true;
  Publish();
}

int64_t OutputSpool::written(process::StandardStream stream) const {
  const MutexLock lock(mutex_);
  return streams_.at(static_cast<size_t>(stream)).size;
}

std::string OutputSpool::LastBytes(process::StandardStream stream) const {
  const MutexLock lock(mutex_);
  const auto index = static_cast<size_t>(stream);
  const int64_t size = streams_.at(index).size;
  std::string bytes;
  // The bytes may come in two pieces, if the head ends among them.
  for (int64_t offset = std::max<int64_t>(0, size - int64_t{kLastBytes});
       offset < size;) {
    const auto piece =
        helper_->spool().Read(StreamAt(index), offset, size, kLastBytes);
    bytes += piece.bytes;
    offset = piece.offset + std::ssize(piece.bytes);
  }
  return bytes;
}

}  // namespace drover::worker
