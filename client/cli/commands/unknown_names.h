// Detects queues, labels and tasks on the command line that match nothing on
// the server, so that a misspelt name is reported.
#pragma once

#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/output/console.h"
#include "drover/client.h"

namespace drover::cli {

absl::StatusOr<bool> AnyJobMatches(const client::Client& client,
                                   v1::JobFilter filter,
                                   const std::stop_token& stop = {});

// Checks the queue and the labels of a filter that matched no job. Returns OK
// if the server knows them all, even if the queue or the feed is idle. An
// unknown name is INVALID_ARGUMENT if it looks like a list, a pattern or a
// comparison, and NOT_FOUND otherwise.
absl::Status CheckFilterNames(const client::Client& client,
                              const v1::JobFilter& filter);
// Like CheckFilterNames, but prints a warning instead of returning NOT_FOUND.
absl::Status WarnOfFilterNames(const client::Client& client,
                               const v1::JobFilter& filter, Console& console);

// Checks the name given to pause or resume. A queue may be paused before its
// first job, so pausing an unknown queue is only a warning, unless the name is
// that of a feed or a worker.
absl::Status CheckQueueName(const client::Client& client,
                            const std::string& name, bool pausing,
                            Console& console);

// Warns of tasks and worker labels that the request's jobs need and no worker
// has. Such jobs are valid, and wait for a worker that does.
void WarnOfMissingWorkers(const client::Client& client,
                          const v1::ScheduleRequest& request, Console& console);

}  // namespace drover::cli
