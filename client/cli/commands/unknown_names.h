// Reporting the names on a command line that match nothing on the server.
#pragma once

#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/output/console.h"
#include "drover/client.h"

namespace drover::cli {

absl::StatusOr<bool> AnyJobMeets(const client::Client& client,
                                 v1::JobFilter filter,
                                 const std::stop_token& stop = {});

// For a filter that has selected no job. It is OK if only the states are to
// blame, or the queue or feed is merely idle. It is INVALID_ARGUMENT if the
// filter is written as a list or a comparison, and otherwise NOT_FOUND.
absl::Status CheckFilterNames(const client::Client& client,
                              const v1::JobFilter& filter);
// The same, with a warning in place of NOT_FOUND.
absl::Status WarnOfFilterNames(const client::Client& client,
                               const v1::JobFilter& filter, Console& console);

// Whether it is the default one, or has a job, a limit or a pause.
absl::StatusOr<bool> IsKnownQueue(const client::Client& client,
                                  const std::string& name);
// If `name` is a worker's or a feed's, a sentence that says so and shows how to
// pause or resume that. Otherwise it is empty.
absl::StatusOr<std::string> ExplainNonQueueName(const client::Client& client,
                                                const std::string& name,
                                                bool pausing);

// Warns of tasks and worker labels that the request's jobs need and no worker
// has. Such jobs are valid, and wait for a worker that does.
void WarnOfMissingWorkers(const client::Client& client,
                          const v1::ScheduleRequest& request, Console& console);

}  // namespace drover::cli
