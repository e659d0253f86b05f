#include "client/base/time.h"

#include "absl/time/time.h"
#include "google/protobuf/util/time_util.h"

namespace drover {
namespace {

std::string FormatRounded(absl::Duration exact) {
  absl::Duration unit = absl::Minutes(1);
  if (exact < absl::Hours(1)) unit = absl::Seconds(1);
  if (exact < absl::Seconds(10)) unit = absl::Milliseconds(100);
  if (exact < absl::Seconds(1)) unit = absl::Milliseconds(1);
  const absl::Duration rounded = absl::Trunc(exact, unit);
  return rounded == absl::ZeroDuration() ? "0s" : absl::FormatDuration(rounded);
}

}  // namespace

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
  return FormatRounded(absl::FromChrono(duration));
}

std::string FormatDuration(const google::protobuf::Duration& duration) {
  return FormatRounded(absl::Seconds(duration.seconds()) +
                       absl::Nanoseconds(duration.nanos()));
}

}  // namespace drover
