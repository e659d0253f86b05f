// The first steps of `submit`, `run` and `map`.
#pragma once

#include "client/cli/commands/connect.h"
#include "client/cli/input/job_spec.h"

namespace drover::cli {

struct Submission {
  // Checks the job options, and then connects.
  static absl::StatusOr<Submission> Begin(const Invocation& invocation,
                                          Console& console, Patience patience);

  // A request without jobs.
  v1::ScheduleRequest NewRequest() const;
  // A request for the one job that the words after "--" make.
  v1::ScheduleRequest RequestFor(const Invocation& invocation) const;

  client::Client client;
  Caller caller;
  v1::JobSpec defaults;
};

void AttachOutput(const JobFlags& flags, v1::ScheduleRequest& request);

// For jobs that get no input: says so if a word is a path to it.
void WarnOfUnsentInput(const Invocation& invocation, Console& console);

// Schedules the request, and prints an id, or with `json` a job, a line. An
// error in printing is given only if there is no other.
client::Scheduled<client::JobId> ScheduleAndPrint(
    const client::Client& client, const v1::ScheduleRequest& request, bool json,
    Console& console);

}  // namespace drover::cli
