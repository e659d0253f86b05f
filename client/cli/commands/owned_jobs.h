// What `run` and `map` share: they own their jobs, and pass their output on.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <thread>
#include <vector>

#include "client/cli/commands/interrupt.h"
#include "client/cli/input/invocation.h"
#include "client/cli/output/console.h"
#include "client/cli/output/resumed_output.h"
#include "drover/attachment.h"
#include "drover/client.h"

namespace drover::cli {

// Jobs that are cancelled if the process is interrupted, and suspended while it
// is. Thread-safe.
class OwnedJobs {
 public:
  // Also makes a closed pipe an error to handle, not the end of the process.
  // `on_notice` is not called before Schedule is, nor after this is destroyed.
  OwnedJobs(client::Client client, Console& console,
            client::Attachment::NoticeListener on_notice);
  ~OwnedJobs();

  // The jobs must be scheduled with its name.
  const std::shared_ptr<client::Attachment>& attachment() const {
    return attachment_;
  }

  // Owns the jobs that `schedule` returns. An interrupt waits for that call, so
  // that no job is left behind; after one, the call is not made.
  void Schedule(const std::function<std::vector<client::JobId>()>& schedule);
  // Takes back a job that has finished, even before Schedule has returned.
  void MarkFinished(client::JobId id);
  bool IsUnfinished(client::JobId id);

  // Cancels every job, says so, and adopts no more. Gives those that had not
  // finished. Commands get `signal` in place of SIGTERM, unless it is 0.
  std::vector<client::JobId> CancelAll(int signal = 0);
  bool cancelled() const { return cancelled_; }

 private:
  void OnInterrupt(int signal);
  void SetSuspended(bool suspended);
  void ExplainIfBlocked(client::JobId id, const std::stop_token& stop) const;

  const client::Client client_;
  Console& console_;
  std::atomic<bool> cancelled_ = false;
  // Held throughout Schedule and CancelAll.
  std::mutex schedule_mutex_;
  std::mutex mutex_;
  std::set<client::JobId> unfinished_;      // Guarded by mutex_.
  std::set<client::JobId> finished_early_;  // Guarded by mutex_.
  const std::shared_ptr<client::Attachment> attachment_;
  std::jthread explainer_;  // Guarded by schedule_mutex_.
  // Set when the owner has written all that it is going to.
  std::promise<void> owner_done_;
  InterruptHandler interrupt_;
};

// Whether this process's standard output and error are one file, pipe or
// terminal, so that a job's two streams should be one as well.
bool StreamsGoToOnePlace(const JobFlags& flags);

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
