// The lines of `submit --file`: a JobSpec each, as users write it in JSON.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/cli/input/lines.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// Reads Protobuf's JSON mapping, with durations and times as flags take them.
// It refuses what Protobuf would silently misread. Every error names its line.
class JobFileReader {
 public:
  absl::StatusOr<v1::JobSpec> Read(const Line& line);

  // Call it after the last line. It refuses a file in which at least half of
  // the inputs and payloads, which are base64, look like plain text.
  absl::Status Finish() const;

 private:
  int64_t like_base64_ = 0;
  int64_t like_text_ = 0;
  absl::Status first_like_text_;
};

}  // namespace drover::cli
