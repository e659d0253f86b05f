#include "server/worker/builtin_handlers.h"

#include <condition_variable>

#include "absl/strings/str_join.h"
#include "client/base/mutex.h"
#include "client/base/quantities.h"

namespace drover::worker {
namespace {

absl::StatusOr<std::string> Noop(JobContext& /*job*/) { return std::string(); }

absl::StatusOr<std::string> Echo(JobContext& job) {
  if (!job.payload().empty()) return std::string(job.payload());
  return absl::StrJoin(job.args(), " ");
}

// Sends no heartbeat while it waits, so it can stall as a hung job would.
absl::StatusOr<std::string> Sleep(JobContext& job) {
  const std::string text = job.args().empty() ? "" : job.args().front();
  const absl::StatusOr<std::chrono::microseconds> duration =
      ParseDuration(text);
  if (!duration.ok()) {
    return absl::InvalidArgumentError(
        "sleep takes a duration such as 20ms or 1.5, up to 100 years, not \"" +
        text + "\"");
  }
  const std::stop_token stop = job.stop_token();
  Mutex mutex;
  MutexLock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, *duration,
                                         [] { return false; });
  if (stop.stop_requested()) return absl::CancelledError("sleep was stopped");
  return std::string();
}

}  // namespace

Handlers BuiltinHandlers() {
  return {{"noop", Noop}, {"echo", Echo}, {"sleep", Sleep}};
}

}  // namespace drover::worker
