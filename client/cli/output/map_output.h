// The output of `drover map`: each job's in one piece.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "client/base/mutex.h"
#include "client/cli/output/console.h"
#include "drover/client.h"

namespace drover::cli {

// Most jobs' output is read from the store when they have finished. A job that
// writes more than its worker can hold is read while it runs, into a temporary
// file. If the disk has no room for that, the job waits for its turn and is
// then printed as it runs. Thread-safe.
class MapOutput {
 public:
  // With `json`, standard output is kept for JSON.
  MapOutput(client::Client client, Console& console, bool json, bool keep_order,
            std::function<bool(client::JobId)> is_unfinished);
  ~MapOutput();

  void set_attachment(std::string name);

  // Begins to read a job that the notice names, unless `owned` has forgotten
  // it, as it must have before Print.
  void OnNotice(const v1::AttachmentNotice& notice);
  // With `keep_order`: every job before this one has been printed.
  void SetNext(client::JobId id);

  // Prints a finished job's output. If any byte is missing, says so and returns
  // false.
  bool Print(const v1::Event& last, const std::stop_token& stop);
  // Stops reading the jobs that will never be printed, and begins no more.
  void StopReadingUnfinished();

 private:
  class EarlyReader;

  // False if it was stopped first.
  bool AcquireConsole(std::optional<client::JobId> ordered_job,
                      const std::stop_token& stop);
  void ReleaseConsole();

  const client::Client client_;
  Console& console_;
  const bool json_;
  const bool keep_order_;
  const std::function<bool(client::JobId)> is_unfinished_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::string attachment_ DROVER_GUARDED_BY(mutex_);
  bool console_taken_ DROVER_GUARDED_BY(mutex_) = false;
  bool stopped_ DROVER_GUARDED_BY(mutex_) = false;
  client::JobId next_ DROVER_GUARDED_BY(mutex_) = 0;
  std::map<client::JobId, std::unique_ptr<EarlyReader>> readers_
      DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::cli
