// Time as Drover counts it, and as the API and people write it.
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

// One moment on both clocks. What is stored or shown uses the first, and
// timeouts use the second.
struct Instant {
  WallTime wall;
  SteadyTime steady;

  static Instant Now();
};

// Both must have passed validation, which rules out overflow. A part of a
// microsecond rounds up.
Duration FromProto(const google::protobuf::Duration& duration);
WallTime FromProto(const google::protobuf::Timestamp& time);
google::protobuf::Duration ToProto(Duration duration);
google::protobuf::Timestamp ToProto(WallTime time);

inline int64_t ToMicros(WallTime time) {
  return time.time_since_epoch().count();
}
inline WallTime FromMicros(int64_t micros) {
  return WallTime(Duration(micros));
}

// Rounded for a sentence: "250ms", "1.5s", "5m", "1h30m".
std::string FormatDuration(Duration duration);

}  // namespace drover
