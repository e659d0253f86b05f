// Prints the output of the jobs of `drover map`, so that one job's output is
// never mixed with another's.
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

// Usually a job's output is read from the server after the job has finished. A
// job that writes more than its worker can buffer has to be read while it runs,
// and that output is saved in a temporary file. If the disk has no room for the
// file, the job waits until the console is free, and is then printed as it
// runs. Thread-safe.
class MapOutput {
 public:
  // With `json`, the jobs' standard output goes to standard error.
  // `is_unfinished` says whether a job is one of this map's and has not
  // finished. It must return false for a job before Print is called for that
  // job.
  MapOutput(client::Client client, Console& console, bool json, bool keep_order,
            std::function<bool(client::JobId)> is_unfinished);
  ~MapOutput();

  // Call this before scheduling any job.
  void set_attachment(std::string name);

  // Starts reading an unfinished job if the notice says that its output is
  // waiting to be read.
  void OnNotice(const v1::AttachmentNotice& notice);
  // Records that every job before `id` has been printed. With `keep_order`, a
  // job that is printed while it runs waits for this.
  void SetNext(client::JobId id);

  // Prints the output of the finished job whose last event is `last`. If any
  // byte is missing, it warns the user and returns false.
  bool Print(const v1::Event& last, const std::stop_token& stop);
  // Stops reading the unfinished jobs, which will never be printed, and ignores
  // all later notices.
  void StopReadingUnfinished();

 private:
  class EarlyReader;

  // Waits until no other job is being printed. With `keep_order`, it also waits
  // until the jobs before `ordered_job` have been printed. Returns false if
  // `stop` is requested first.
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
  client::JobId next_to_print_ DROVER_GUARDED_BY(mutex_) = 0;
  std::map<client::JobId, std::unique_ptr<EarlyReader>> readers_
      DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::cli
