// Implements the subcommands that only read from the server: show, list, logs,
// watch, why, workers, queues, feeds and resources.

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/input/values.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/output_printer.h"
#include "client/cli/output/size_view.h"
#include "client/cli/output/text.h"
#include "client/cli/output/why_view.h"

namespace drover::cli {
namespace {

template <typename Messages>
std::string JsonLines(const Messages& messages) {
  std::string text;
  for (const auto& message : messages) text += JsonLine(message);
  return text;
}

// Warns of output that never reached the server, because it went to a file or
// was lost with its worker. An `attempt` of 0 means the latest.
void WarnOfMissingOutput(const v1::Job& job, int32_t attempt,
                         Console& console) {
  const v1::Command& command = job.spec().command();
  for (const auto& [stream, file] :
       {std::pair("stdout", command.stdout_file() + command.raw_stdout_file()),
        std::pair("stderr",
                  command.stderr_file() + command.raw_stderr_file())}) {
    if (file.empty()) continue;
    console.Say(absl::StrCat("the ", stream, " of job ", job.id(),
                             " goes to the file ", file, " on its worker"));
  }
  if (attempt == 0 && !job.attempts().empty())
    attempt = job.attempts().rbegin()->number();
  for (const v1::Attempt& each : job.attempts()) {
    if (each.number() == attempt &&
        each.result().failure().reason() == v1::Failure::WORKER_LOST) {
      console.Say(absl::StrCat("attempt ", attempt,
                               " was lost with its worker, so the end of its "
                               "output may be missing"));
    }
  }
}

}  // namespace

absl::StatusOr<int> Show(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto ids, ParseIds(invocation.ids));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  const char* separator = "";
  return SuccessIf(client.BatchGetJobs(ids, [&](const v1::Job& job) {
    if (invocation.json) return console.Out(JsonLine(job));
    return console.Out(std::exchange(separator, "\n") +
                       JoinLines(DescribeJob(job)));
  }));
}

absl::StatusOr<int> List(const Invocation& invocation, Console& console) {
  constexpr int64_t kPageSize = 1'000;
  DROVER_ASSIGN_OR_RETURN(const auto filter, ParseFilter(invocation.filter));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));

  const int64_t limit =
      invocation.limit.value_or(std::numeric_limits<int64_t>::max());
  const size_t width = console.out_is_terminal()
                           ? SizeOfTerminal(STDOUT_FILENO).columns
                           : std::string::npos;
  v1::ListJobsRequest request;
  *request.mutable_filter() = filter;
  request.set_page_size(static_cast<int32_t>(std::min(limit, kPageSize)));
  request.set_newest_first(invocation.newest_first);
  int64_t listed = 0;
  const absl::Status status = client.ListJobs(request, [&](const v1::Job& job) {
    if (++listed == 1 && !invocation.json) {
      console.Out(Clip(kJobListHeading, width) + "\n");
    }
    return console.Out(invocation.json ? JsonLine(job)
                                       : Clip(JobListRow(job), width) + "\n") &&
           listed < limit;
  });
  if (!status.ok() || listed > 0) return SuccessIf(status);
  return SuccessIf(WarnOfFilterNames(client, filter, console));
}

absl::StatusOr<int> Logs(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto id, ParseId(invocation.ids.front()));
  DROVER_ASSIGN_OR_RETURN(
      const auto client,
      Connect(invocation, console,
              invocation.follow ? Patience::kEndless : Patience::kBrief));
  v1::ReadOutputRequest request;
  request.set_job_id(id);
  request.set_attempt(invocation.attempt);
  request.set_follow(invocation.follow);
  if (invocation.json) {
    return SuccessIf(client.ReadOutput(request, [&](const auto& piece) {
      return console.Out(JsonLine(piece));
    }));
  }
  const absl::Status read =
      OutputPrinter(id, console, /*json=*/false).Read(client, request);
  // GetJob may fail, because retention may have just removed the job.
  if (const auto job = client.GetJob(id); read.ok() && job.ok())
    WarnOfMissingOutput(*job, invocation.attempt, console);
  return SuccessIf(read);
}

absl::StatusOr<int> Watch(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto ids, ParseIds(invocation.ids));
  DROVER_ASSIGN_OR_RETURN(const auto filter, ParseFilter(invocation.filter));
  DROVER_RETURN_IF_ERROR(CheckUtf8("--cursor", invocation.cursor));
  DROVER_ASSIGN_OR_RETURN(const auto client,
                          Connect(invocation, console, Patience::kEndless));
  // An empty list on standard input means no jobs, not all of them.
  if (ids.empty() && !invocation.ids.empty()) return kExitSuccess;

  v1::WatchRequest request;
  request.mutable_job_ids()->Add(ids.begin(), ids.end());
  if (!invocation.filter.empty()) *request.mutable_filter() = filter;
  request.set_cursor(invocation.cursor);
  request.set_include_results(invocation.json);
  // The filter's names are checked only after the watch has begun, so that no
  // event is missed during the check.
  std::optional<absl::Status> name_check;
  absl::Status status = client.Watch(request, [&](const auto& response) {
    if (!name_check) name_check = WarnOfFilterNames(client, filter, console);
    if (!name_check->ok()) return false;
    std::string text;
    for (const v1::Event& event : response.events()) {
      text += invocation.json ? JsonLine(event) : DescribeEvent(event) + "\n";
    }
    return console.Out(text);
  });
  if (name_check) status.Update(*name_check);
  return SuccessIf(status);
}

absl::StatusOr<int> Why(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto id, ParseId(invocation.ids.front()));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto why, client.ExplainJob(id));
  console.Out(invocation.json ? JsonLine(why) : JoinLines(RenderWhy(why)));
  return kExitSuccess;
}

absl::StatusOr<int> Workers(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto response, client.ListWorkers());
  for (const v1::Worker& worker : response.workers()) {
    if (invocation.json) {
      console.Out(JsonLine(worker));
      continue;
    }
    Lines facts = {DescribeReserved(worker), DescribeEnforcement(worker)};
    std::erase(facts, "");
    console.Out(DescribeWorker(worker) + "\n" + JoinLines(facts, "  ") +
                JoinLines(SlotTable(worker), "  "));
  }
  return kExitSuccess;
}

absl::StatusOr<int> Queues(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto response, client.ListQueues());
  console.Out(invocation.json ? JsonLines(response.queues())
                              : JoinLines(QueueTable(response)));
  return kExitSuccess;
}

absl::StatusOr<int> Feeds(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto response, client.ListFeeds());
  console.Out(invocation.json ? JsonLines(response.feeds())
                              : JoinLines(FeedTable(response)));
  return kExitSuccess;
}

absl::StatusOr<int> Resources(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto response, client.ListResources());
  console.Out(invocation.json ? JsonLines(response.resources())
                              : JoinLines(ResourceTable(response)));
  return kExitSuccess;
}

}  // namespace drover::cli
