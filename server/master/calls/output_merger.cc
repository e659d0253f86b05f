#include "server/master/calls/output_merger.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace drover {

OutputMerger::OutputMerger(int64_t stdout_offset, int64_t stderr_offset)
    : streams_{Buffer{.returned = stdout_offset, .end = stdout_offset},
               Buffer{.returned = stderr_offset, .end = stderr_offset}} {}

void OutputMerger::Add(OutputStream stream, int64_t offset, std::string data,
                       const Marks& marks) {
  Buffer& buffer = at(stream);
  const int64_t end = offset + std::ssize(data);
  if (data.empty() || end <= buffer.end) return;
  if (offset < buffer.end) {
    data.erase(0, buffer.end - offset);
    offset = buffer.end;
  }
  buffer.end = end;
  buffer.buffered += data.size();
  buffer.chunks.push_back({offset, std::move(data)});
  if (stream != v1::ReadOutputResponse::STDERR) return;
  for (const v1::OrderMark& mark : marks) {
    const bool is_new =
        marks_.empty() || mark.stderr_offset() > marks_.back().stderr_offset;
    if (is_new && mark.stderr_offset() < end)
      marks_.push_back({mark.stderr_offset(), mark.stdout_offset()});
  }
}

bool OutputMerger::Next(size_t max_bytes, v1::ReadOutputResponse& piece) {
  constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();
  const Buffer& out = at(v1::ReadOutputResponse::STDOUT);
  const Buffer& err = at(v1::ReadOutputResponse::STDERR);
  if (err.chunks.empty() && (err.more || out.chunks.empty())) return false;

  // Standard output up to this offset precedes the next byte of standard error.
  int64_t out_until = kEndless;
  if (!err.chunks.empty()) {
    while (marks_.size() > 1 && marks_[1].stderr_offset <= err.next())
      marks_.pop_front();
    if (!marks_.empty()) out_until = marks_.front().stdout_offset;
  }
  if (!out.chunks.empty() && out.next() < out_until) {
    Take(v1::ReadOutputResponse::STDOUT, out_until, max_bytes, piece);
    return true;
  }
  const bool output_is_coming =
      out.more || (expect_marked_output_ && !marks_.empty());
  if (out.end < out_until && output_is_coming) return false;
  Take(v1::ReadOutputResponse::STDERR,
       marks_.size() > 1 ? marks_[1].stderr_offset : kEndless, max_bytes,
       piece);
  return true;
}

void OutputMerger::Take(OutputStream stream, int64_t until, size_t max_bytes,
                        v1::ReadOutputResponse& piece) {
  Buffer& buffer = at(stream);
  piece.set_stream(stream);
  piece.set_offset(buffer.next());
  piece.set_skipped_bytes(piece.offset() - buffer.returned);
  buffer.returned = piece.offset();
  until = std::min(until, piece.offset() + static_cast<int64_t>(max_bytes));
  std::string& data = *piece.mutable_data();
  while (!buffer.chunks.empty() && buffer.next() == buffer.returned &&
         buffer.returned < until) {
    std::string& source = buffer.chunks.front().data;
    const size_t left = source.size() - buffer.used;
    const size_t size = std::min<size_t>(left, until - buffer.returned);
    if (data.empty() && size == source.size()) {
      data.swap(source);
    } else {
      data.append(source, buffer.used, size);
    }
    buffer.returned += static_cast<int64_t>(size);
    buffer.buffered -= size;
    buffer.used = size == left ? 0 : buffer.used + size;
    if (size == left) buffer.chunks.pop_front();
  }
}

}  // namespace drover
