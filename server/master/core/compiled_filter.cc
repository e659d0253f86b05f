#include "server/master/core/compiled_filter.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "absl/hash/hash.h"
#include "client/base/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "server/model/packed.h"
#include "server/model/spec.h"
#include "server/model/validation.h"

namespace drover {
namespace {

constexpr size_t kMaxCachedTermBytes = 16 * kMiB;

FilterTerm TermOfQueue(std::string_view queue) {
  return FilterTerm(absl::HashOf(queue));
}

FilterTerm TermOfLabel(std::string_view key, std::string_view value) {
  return FilterTerm(absl::HashOf(key, value));
}

// Calls `visit` with the number and the bytes of each length-delimited field,
// such as a string or a message. Returns false if the message is malformed.
bool VisitDelimitedFields(std::string_view message, const auto& visit) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const auto size = static_cast<int>(message.size());
  google::protobuf::io::CodedInputStream in(
      reinterpret_cast<const uint8_t*>(message.data()), size);
  while (in.CurrentPosition() < size) {
    const uint32_t tag = in.ReadTag();
    int length = 0;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&in, tag)) return false;
    } else if (in.ReadVarintSizeAsInt(&length) && in.Skip(length)) {
      visit(Wire::GetTagFieldNumber(tag),
            message.substr(in.CurrentPosition() - length, length));
    } else {
      return false;
    }
  }
  return true;
}

// The queue and labels of one serialized JobSpec, without its batch's defaults.
struct QueueAndLabels {
  absl::Status Read(std::string_view spec) {
    queue = {};
    labels.clear();
    bool labels_are_valid = true;
    const auto read_field = [&](int number, std::string_view bytes) {
      if (number == v1::JobSpec::kQueueFieldNumber) queue = bytes;
      if (number == v1::JobSpec::kLabelsFieldNumber)
        labels_are_valid = ReadLabel(bytes) && labels_are_valid;
    };
    if (VisitDelimitedFields(spec, read_field) && labels_are_valid)
      return absl::OkStatus();
    return absl::DataLossError("a stored spec is damaged");
  }

  // Reads one entry of a Protobuf map, in which field 1 is the key and field 2
  // is the value.
  bool ReadLabel(std::string_view entry) {
    std::string_view key;
    std::string_view value;
    const bool valid =
        VisitDelimitedFields(entry, [&](int number, std::string_view bytes) {
          if (number == 1) key = bytes;
          if (number == 2) value = bytes;
        });
    labels.push_back(TermOfLabel(key, value));
    return valid;
  }

  bool operator==(const QueueAndLabels&) const = default;

  std::string_view queue;
  std::vector<FilterTerm> labels;
};

}  // namespace

CompiledFilter CompiledFilter::Of(const v1::JobFilter& filter) {
  CompiledFilter compiled{.states = filter.states().empty() ? ~uint32_t{0} : 0};
  for (const int state : filter.states())
    compiled.states |= StateBit(static_cast<v1::Job::State>(state));
  if (!filter.queue().empty())
    compiled.terms.push_back(TermOfQueue(filter.queue()));
  for (const auto& [key, value] : filter.labels())
    compiled.terms.push_back(TermOfLabel(key, value));
  std::ranges::sort(compiled.terms);
  return compiled;
}

bool CompiledFilter::MayMatch(uint32_t event_states,
                              std::span<const FilterTerm> job_terms) const {
  return (states & event_states) != 0 &&
         std::ranges::all_of(terms, [&](FilterTerm term) {
           return std::ranges::binary_search(job_terms, term);
         });
}

absl::Status JobTerms::Add(const AcceptedBatch& batch) {
  JobId first = batch.first;
  for (const Submission::Chunk& chunk : batch.submission->chunks) {
    DROVER_RETURN_IF_ERROR(
        AddRow(first, chunk.specs, batch.submission->defaults));
    first = first + chunk.count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::span<const FilterTerm>> JobTerms::Of(
    JobId job, SnapshotSource snapshot) {
  if (!Seek(job)) {
    DROVER_ASSIGN_OR_RETURN(Snapshot * stored, snapshot());
    DROVER_ASSIGN_OR_RETURN(const SpecRow row, stored->Specs(job));
    std::string defaults;
    if (row.defaults) {
      DROVER_ASSIGN_OR_RETURN(defaults, stored->Defaults(row.defaults));
    }
    DROVER_RETURN_IF_ERROR(AddRow(row.first, row.specs, defaults));
    if (!Seek(job)) return UnknownJob(job);
  }
  const auto [begin, count] = row_->term_ranges[job - first_];
  return std::span<const FilterTerm>(row_->terms).subspan(begin, count);
}

bool JobTerms::Seek(JobId job) {
  const auto has_job = [&] {
    return row_ != nullptr && job >= first_ &&
           job - first_ < std::ssize(row_->term_ranges);
  };
  if (has_job()) return true;
  const auto after = rows_.upper_bound(job);
  if (after == rows_.begin()) return false;
  first_ = std::prev(after)->first;
  row_ = &std::prev(after)->second;
  return has_job();
}

absl::Status JobTerms::AddRow(JobId first, std::string_view specs,
                              std::string_view defaults) {
  QueueAndLabels shared;
  DROVER_RETURN_IF_ERROR(shared.Read(defaults));
  if (shared.queue.empty()) shared.queue = kDefaultQueue;
  DROVER_ASSIGN_OR_RETURN(const auto packed, Unpack(specs));
  Row row;
  row.term_ranges.reserve(packed.size());
  QueueAndLabels own;
  QueueAndLabels previous;
  for (const std::string_view spec : packed) {
    DROVER_RETURN_IF_ERROR(own.Read(spec));
    // Consecutive jobs with the same queue and labels share their terms.
    if (!row.term_ranges.empty() && own == previous) {
      row.term_ranges.push_back(row.term_ranges.back());
      continue;
    }
    const auto begin = std::ssize(row.terms);
    row.terms.push_back(
        TermOfQueue(own.queue.empty() ? shared.queue : own.queue));
    std::ranges::copy(own.labels, std::back_inserter(row.terms));
    std::ranges::copy(shared.labels, std::back_inserter(row.terms));
    std::sort(row.terms.begin() + begin, row.terms.end());
    row.term_ranges.emplace_back(begin, std::ssize(row.terms) - begin);
    std::swap(own, previous);
  }

  if (bytes_ > kMaxCachedTermBytes) {
    rows_.clear();
    bytes_ = 0;
  }
  // The factor of 2 is a rough allowance for the map's and the heap's overhead.
  bytes_ += 2 * sizeof(Row) + row.terms.capacity() * sizeof(FilterTerm) +
            row.term_ranges.capacity() * sizeof(row.term_ranges.front());
  rows_[first] = std::move(row);
  row_ = nullptr;
  return absl::OkStatus();
}

}  // namespace drover
