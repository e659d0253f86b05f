// The steps that `submit`, `run` and `map` share: checking the job options,
// connecting, and building a ScheduleRequest.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/cli/commands/connect.h"
#include "client/cli/input/job_spec.h"

namespace drover::cli {

// Shows the server's warnings about scheduled jobs. Each is shown once, however
// many batches get it.
class ScheduleWarnings {
 public:
  explicit ScheduleWarnings(Console& console) : console_(console) {}

  void Show(const std::vector<std::string>& warnings);

 private:
  Console& console_;
  std::set<std::string> shown_;
};

// A connection to the server, with the defaults for the jobs to submit.
struct SubmitContext {
  // Checks the job options, connects, and warns of options that will not work
  // as the user may expect.
  static absl::StatusOr<SubmitContext> Begin(const Invocation& invocation,
                                             Console& console,
                                             Patience patience);

  // Returns a request with the defaults and one job, which runs the words after
  // "--". With --file it has no job yet.
  v1::ScheduleRequest RequestFor(const Invocation& invocation) const;

  client::Client client;
  ShellContext caller;
  v1::JobSpec defaults;
};

// Says in the request that this process will read the jobs' output. If this
// process's stdout and stderr are one file, each job's two streams are merged.
void AttachOutput(const JobFlags& flags, v1::ScheduleRequest& request);

// Warns if a word is a path such as /dev/stdin. Call it for jobs that do not
// get this process's standard input.
void WarnOfUnsentInput(const Invocation& invocation, Console& console);

// Schedules the request, and prints a line for each accepted job: its id or,
// with `json`, the whole job. An error in fetching the jobs for `json` is
// returned only if scheduling succeeded.
client::Scheduled<client::JobId> ScheduleAndPrint(
    const client::Client& client, const v1::ScheduleRequest& request, bool json,
    Console& console, ScheduleWarnings& warnings);

}  // namespace drover::cli
