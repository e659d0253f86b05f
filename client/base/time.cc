#include "client/base/time.h"

#include "absl/time/time.h"
#include "google/protobuf/util/time_util.h"

namespace drover {

using google::protobuf::util::TimeUtil;
using std::chrono::time_point_cast;

Instant Instant::Now() {
  return {
      .wall = time_point_cast<Duration>(std::chrono::system_clock::now()),
      .steady = time_point_cast<Duration>(std::chrono::steady_clock::now())};
}

Duration FromProto(const google::protobuf::Duration& duration) {
  return std::chrono::seconds(duration.seconds()) +
         std::chrono::ceil<Duration>(
             std::chrono::nanoseconds(duration.nanos()));
}

WallTime FromProto(const google::protobuf::Timestamp& time) {
  return FromMicros(TimeUtil::TimestampToMicroseconds(time));
}

google::protobuf::Duration ToProto(Duration duration) {
  return TimeUtil::MicrosecondsToDuration(duration.count());
}

google::protobuf::Timestamp ToProto(WallTime time) {
  return TimeUtil::MicrosecondsToTimestamp(ToMicros(time));
}

std::string FormatDuration(Duration duration) {
  const absl::Duration exact = absl::FromChrono(duration);
  const absl::Duration unit = exact < absl::Seconds(1) ? absl::Milliseconds(1)
                              : exact < absl::Seconds(10)
                                  ? absl::Milliseconds(100)
                              : exact < absl::Hours(1) ? absl::Seconds(1)
                                                       : absl::Minutes(1);
  const absl::Duration rounded = absl::Trunc(exact, unit);
  return rounded == absl::ZeroDuration() ? "0s" : absl::FormatDuration(rounded);
}

}  // namespace drover
