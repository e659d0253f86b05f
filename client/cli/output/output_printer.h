// Copies the output of one job to this process's standard output and standard
// error, for `drover run`, `map` and `logs`.
#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>

#include "client/cli/output/console.h"
#include "client/cli/output/resumed_output.h"
#include "drover/client.h"

namespace drover::cli {

// Writes the job's bytes unchanged, and warns of any that are missing. Not
// thread-safe.
class OutputPrinter {
 public:
  // With `json`, standard output is reserved for JSON, so the job's standard
  // output goes to standard error.
  OutputPrinter(client::JobId id, Console& console, bool json)
      : id_(id), console_(console), json_(json) {}

  // Avoids printing standard output twice when the job runs again. If
  // `was_interrupted` returns true for an attempt, the bytes that it printed
  // are left out of the next attempt's output. See ResumedOutput.
  void ResumeAfterInterruptions(
      std::function<bool(int32_t attempt)> was_interrupted) {
    was_interrupted_ = std::move(was_interrupted);
  }

  // Reads the job's output from the server and prints it. It fills in the
  // request's job id. If the console cannot be written, it ends early and
  // returns OK.
  absl::Status Read(const client::Client& client, v1::ReadOutputRequest request,
                    const std::stop_token& stop = {});
  // Prints one piece. Returns false if the console cannot be written.
  bool Write(const v1::ReadOutputResponse& piece);

  // Takes the job's last event, and prints the result's payload if a task's
  // handler returned one. Returns false, with a warning, if the printed output
  // is not exactly what the job wrote.
  bool Finish(const v1::Event& last);

 private:
  bool WriteStdout(std::string_view bytes) {
    return json_ ? console_.Err(bytes) : console_.Out(bytes);
  }

  const client::JobId id_;
  Console& console_;
  const bool json_;
  bool write_failed_ = false;
  // How many bytes the server did not keep.
  int64_t skipped_ = 0;
  // The attempt being read, and how many of its bytes were received or skipped.
  int32_t attempt_ = 0;
  int64_t consumed_ = 0;
  std::function<bool(int32_t)> was_interrupted_;
  ResumedOutput resumed_;
};

}  // namespace drover::cli
