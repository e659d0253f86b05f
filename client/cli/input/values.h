// Parses the values of flags and arguments. Every error is INVALID_ARGUMENT,
// and names the flag if there is one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/base/local_zone.h"
#include "client/base/time.h"
#include "client/cli/input/invocation.h"
#include "drover/client.h"

namespace drover::cli {

using Labels = google::protobuf::Map<std::string, std::string>;

// Reads the durations of client/base/quantities.h.
absl::StatusOr<Duration> ParseDuration(const std::string& flag,
                                       const std::string& text);

// These read the CPUs and the memory of client/base/quantities.h.
absl::StatusOr<double> ParseCpus(const std::string& flag,
                                 const std::string& text);
absl::StatusOr<int64_t> ParseMemory(const std::string& flag,
                                    const std::string& text);

// Reads an RFC 3339 time, in which the seconds or the whole time of day may be
// left out. A time without an offset is local to `zone`, and is refused if a
// change of the clocks skips or repeats it.
absl::StatusOr<absl::Time> ParseTime(const std::string& flag,
                                     const std::string& text,
                                     const absl::StatusOr<NamedZone>& zone);

// Checks text that will go in a Protobuf string, which must be UTF-8.
absl::Status CheckUtf8(const std::string& flag, const std::string& text);

// Each entry must be KEY=VALUE.
absl::Status ParseLabels(const std::string& flag,
                         const std::vector<std::string>& entries,
                         Labels& labels);

absl::StatusOr<v1::JobFilter> ParseFilter(const FilterFlags& flags);

// Returns true if the command chooses its jobs by a filter, and false if by
// ids. Giving both, or neither, is an error.
absl::StatusOr<bool> ChoosesByFilter(const Invocation& invocation);

absl::StatusOr<client::JobId> ParseId(const std::string& text);
// The argument "-" stands for the ids on standard input, one on each line.
absl::StatusOr<std::vector<client::JobId>> ParseIds(
    const std::vector<std::string>& texts);

}  // namespace drover::cli
