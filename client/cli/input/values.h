// Reading the values of flags and arguments. Every error is INVALID_ARGUMENT
// and names the flag.
#pragma once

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

// As in quantities.h.
absl::StatusOr<Duration> ParseDuration(const std::string& flag,
                                       const std::string& text);

// RFC 3339, in which the seconds or the whole time of day may be left out, and
// the offset for a time on the clocks of `zone`. Such a time must occur exactly
// once.
absl::StatusOr<absl::Time> ParseTime(const std::string& flag,
                                     const std::string& text,
                                     const absl::StatusOr<NamedZone>& zone);

// Protobuf strings must be UTF-8.
absl::Status CheckUtf8(const std::string& flag, const std::string& text);

// Adds KEY=VALUE entries.
absl::Status ParseLabels(const std::string& flag,
                         const std::vector<std::string>& entries,
                         Labels& labels);

absl::StatusOr<v1::JobFilter> ParseFilter(const FilterFlags& flags);

// Whether jobs are chosen by a filter. It must be that or ids, and not both.
absl::StatusOr<bool> ChoosesByFilter(const Invocation& invocation);

absl::StatusOr<client::JobId> ParseId(const std::string& text);
// "-" stands for the ids on standard input, one a line.
absl::StatusOr<std::vector<client::JobId>> ParseIds(
    const std::vector<std::string>& texts);

}  // namespace drover::cli
