// Drover's types for times and durations, which count in microseconds, and
// their conversions to and from Protobuf messages and text.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "google/protobuf/duration.pb.h"
#include "google/protobuf/timestamp.pb.h"

namespace drover {

using Duration = std::chrono::microseconds;
using WallTime = std::chrono::time_point<std::chrono::system_clock, Duration>;
using SteadyTime = std::chrono::time_point<std::chrono::steady_clock, Duration>;

// One moment on both clocks. Times that are stored or shown use the wall clock,
// and timeouts use the steady clock.
struct Instant {
  WallTime wall;
  SteadyTime steady;

  static Instant Now();
};

// FromProto does not check for overflow, so its argument must have been
// validated. It rounds a duration up to a whole microsecond.
Duration FromProto(const google::protobuf::Duration& duration);
WallTime FromProto(const google::protobuf::Timestamp& time);
google::protobuf::Duration ToProto(Duration duration);
google::protobuf::Timestamp ToProto(WallTime time);

// These convert to and from microseconds since the start of 1970 in UTC.
inline int64_t ToMicros(WallTime time) {
  return time.time_since_epoch().count();
}
inline WallTime FromMicros(int64_t micros) {
  return WallTime(Duration(micros));
}

// Formats a duration for people, rounded down: "250ms", "1.5s", "5m3s",
// "1h30m". ParseDuration in quantities.h reads this format.
std::string FormatDuration(Duration duration);
std::string FormatDuration(const google::protobuf::Duration& duration);

}  // namespace drover
