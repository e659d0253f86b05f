// Reads the file of `drover submit --file`, which has one JobSpec in JSON on
// each line.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/cli/input/lines.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// Accepts Protobuf's JSON mapping, and also durations and times as the command
// line takes them. It refuses input that Protobuf's own parser would silently
// misread. Every error names its line.
class JobFileReader {
 public:
  absl::StatusOr<v1::JobSpec> Read(const Line& line);

  // Call this after the last line. A job's `stdin` and `payload` are base64,
  // but users often write plain text there by mistake. This returns an error if
  // at least half of the file's values look like plain text.
  absl::Status Finish() const;

 private:
  // How many jobs had a value that looks like base64, and how many like text.
  int64_t like_base64_ = 0;
  int64_t like_text_ = 0;
  absl::Status first_text_error_;
};

}  // namespace drover::cli
