// x
#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>

#include "client/cli/output/console.h"
#include "client/cli/output/resumed_output.h"
#include "drover/client.h"

namespace drover::cli {

// Passes one job's output on, unchanged.
class OutputPrinter {
 public:
  // With `json`, standard output is kept for JSON, and the job's goes to
  // standard error.
  OutputPrinter(client::JobId id, Console& console, bool json)
      : id_(id), console_(console), json_(json) {}

  // Has an attempt's standard output go on where that of the one before it left
  // off, if `was_interrupted` says so of that one.
  void ResumeAfterInterruptions(
      std::function<bool(int32_t attempt)> was_interrupted) {
    was_interrupted_ = std::move(was_interrupted);
  }

  // Ends early, with an OK status, if the console cannot be written. The
  // request needs no job id.
  absl::Status Read(const client::Client& client, v1::ReadOutputRequest request,
                    const std::stop_token& stop = {});
  // False if the console cannot be written.
  bool Write(const v1::ReadOutputResponse& piece);

  // Writes a handler's result. Then, if any byte that the job wrote has not
  // been delivered, says so and returns false.
  bool Finish(const v1::Event& last);

 private:
  bool WriteStdout(std::string_view bytes);
  void BeginAttempt(int32_t attempt);

  const client::JobId id_;
  Console& console_;
  const bool json_;
  bool write_failed_ = false;
  int64_t skipped_ = 0;
  // The attempt being read, and how much of it has been written or skipped.
  int32_t attempt_ = 0;
  int64_t consumed_ = 0;
  std::function<bool(int32_t)> was_interrupted_;
  ResumedOutput resumed_;
};

}  // namespace drover::cli
