#include "client/cli/commands/unknown_names.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/status_macros.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

template <typename Messages>
auto FindNamed(const Messages& messages, const std::string& name) {
  const auto found = std::ranges::find_if(
      messages, [&](const auto& message) { return message.name() == name; });
  return found == messages.end() ? nullptr : &*found;
}

// Whether the queue is the default one, or has a job, a limit or a pause.
absl::StatusOr<bool> IsKnownQueue(const client::Client& client,
                                  const std::string& name) {
  if (name == "default") return true;
  DROVER_ASSIGN_OR_RETURN(const auto queues, client.ListQueues());
  if (FindNamed(queues.queues(), name) != nullptr) return true;
  v1::JobFilter filter;
  filter.set_queue(name);
  return AnyJobMatches(client, filter);
}

absl::Status CheckLabel(const client::Client& client, const std::string& key,
                        const std::string& value) {
  if (key == "drover.feed") {
    DROVER_ASSIGN_OR_RETURN(const auto feeds, client.ListFeeds());
    if (FindNamed(feeds.feeds(), value) != nullptr) return absl::OkStatus();
  }
  v1::JobFilter filter;
  (*filter.mutable_labels())[key] = value;
  DROVER_ASSIGN_OR_RETURN(const bool known, AnyJobMatches(client, filter));
  if (known) return absl::OkStatus();
  const std::string label = absl::StrCat(key, "=", value);
  // "a!=b" was split into "a!" and "b", and "a==b" into "a" and "=b".
  const bool is_comparison =
      key.find_last_of("!<>~") == key.size() - 1 || value.starts_with('=');
  const bool is_list_or_pattern = value.find_first_of(",*") != value.npos;
  if (is_comparison || is_list_or_pattern) {
    return absl::InvalidArgumentError(absl::StrCat(
        "no job has the label ", label,
        "; --label takes one exact KEY=VALUE, and has no !=, list or pattern"));
  }
  return absl::NotFoundError("no job has the label " + label);
}

// The task and the labels that a worker must have to run a job.
struct Requirements {
  // The task's name, or empty for a command.
  std::string task;
  std::map<std::string, std::string> labels;

  auto operator<=>(const Requirements&) const = default;

  bool AreMetBy(const v1::Worker& worker) const {
    return (task.empty() || std::ranges::count(worker.tasks(), task) > 0) &&
           std::ranges::all_of(labels, [&](const auto& label) {
             const auto found = worker.labels().find(label.first);
             return found != worker.labels().end() &&
                    found->second == label.second;
           });
  }
};

// Returns the distinct requirements of the request's jobs, leaving out the
// empty one that any worker meets.
std::set<Requirements> RequirementsOf(const v1::ScheduleRequest& request) {
  const v1::JobSpec& defaults = request.defaults();
  std::set<Requirements> all;
  for (const v1::JobSpec& job : request.jobs()) {
    Requirements required{
        job.task().name(),
        {job.worker_labels().begin(), job.worker_labels().end()}};
    required.labels.insert(defaults.worker_labels().begin(),
                           defaults.worker_labels().end());
    all.insert(std::move(required));
  }
  all.erase(Requirements());
  return all;
}

}  // namespace

absl::StatusOr<bool> AnyJobMatches(const client::Client& client,
                                   v1::JobFilter filter,
                                   const std::stop_token& stop) {
  v1::ListJobsRequest request;
  *request.mutable_filter() = std::move(filter);
  request.set_page_size(1);
  request.set_newest_first(true);
  request.set_brief(true);
  bool found = false;
  DROVER_RETURN_IF_ERROR(client.ListJobs(
      request,
      [&](const v1::Job&) {
        found = true;
        return false;
      },
      stop));
  return found;
}

absl::Status CheckFilterNames(const client::Client& client,
                              const v1::JobFilter& filter) {
  if (const std::string& queue = filter.queue(); !queue.empty()) {
    DROVER_ASSIGN_OR_RETURN(const bool known, IsKnownQueue(client, queue));
    const std::string message = "no job is in the queue " + queue;
    if (!known && queue.find_first_of(",*") != queue.npos) {
      return absl::InvalidArgumentError(
          message + "; --queue takes one name, and has no list or pattern");
    }
    if (!known) return absl::NotFoundError(message);
  }
  for (const auto& [key, value] : filter.labels()) {
    DROVER_RETURN_IF_ERROR(CheckLabel(client, key, value));
  }
  return absl::OkStatus();
}

absl::Status WarnOfFilterNames(const client::Client& client,
                               const v1::JobFilter& filter, Console& console) {
  absl::Status status = CheckFilterNames(client, filter);
  if (!absl::IsNotFound(status)) return status;
  console.Say(std::string(status.message()));
  return absl::OkStatus();
}

absl::Status CheckQueueName(const client::Client& client,
                            const std::string& name, bool pausing,
                            Console& console) {
  DROVER_ASSIGN_OR_RETURN(const bool known, IsKnownQueue(client, name));
  if (known) return absl::OkStatus();
  const char* const hint =
      pausing ? ". For a new queue of this name, add --force" : "";
  DROVER_ASSIGN_OR_RETURN(const auto feeds, client.ListFeeds());
  if (const v1::Feed* feed = FindNamed(feeds.feeds(), name)) {
    const auto job = client.GetJob(feed->last_job_id());
    std::string queue = job.ok() ? job->spec().queue() : "";
    if (!queue.empty()) queue = ", which is " + queue;
    return absl::NotFoundError(absl::StrCat(
        name, " is a feed, not a queue; ", pausing ? "pause" : "resume",
        " the queue of its task ", feed->task(), queue, hint));
  }
  DROVER_ASSIGN_OR_RETURN(const auto workers, client.ListWorkers());
  if (FindNamed(workers.workers(), name) != nullptr) {
    return absl::NotFoundError(
        absl::StrCat(name, " is a worker, not a queue; use `drover resize ",
                     ShellWord(name), pausing ? " 0`" : " SLOTS`", hint));
  }
  if (!pausing) return absl::NotFoundError("there is no queue " + name);
  console.Say("there is no queue " + name +
              " yet; the pause will hold its jobs when they come");
  return absl::OkStatus();
}

void WarnOfMissingWorkers(const client::Client& client,
                          const v1::ScheduleRequest& request,
                          Console& console) {
  constexpr int kMaxWarnings = 10;
  constexpr size_t kListColumns = 200;
  const std::set<Requirements> all = RequirementsOf(request);
  if (all.empty()) return;
  // An error is ignored here, because Schedule will meet it too and report it.
  const auto response = client.ListWorkers();
  if (!response.ok()) return;
  const auto& workers = response->workers();
  std::set<std::string> tasks;
  for (const v1::Worker& worker : workers) {
    tasks.insert(worker.tasks().begin(), worker.tasks().end());
  }
  int warnings = 0;
  for (const Requirements& required : all) {
    if (std::ranges::any_of(workers, [&](const auto& worker) {
          return required.AreMetBy(worker);
        })) {
      continue;
    }
    if (++warnings > kMaxWarnings) {
      return console.Say("more jobs need what no worker has");
    }
    const bool lacks_task =
        !required.task.empty() && !tasks.contains(required.task);
    std::string what = required.task.empty() ? "" : "the task " + required.task;
    if (!lacks_task) {
      absl::StrAppend(
          &what, what.empty() ? "" : " and ", "the labels ",
          absl::StrJoin(required.labels, " ", absl::PairFormatter("=")));
    }
    const std::string known = Printable(absl::StrJoin(tasks, ", "));
    console.Say(absl::StrCat(
        "no worker has ", what, ", so such jobs wait until one does",
        lacks_task && !tasks.empty()
            ? "; the known tasks are " + Clip(known, kListColumns)
            : ""));
  }
}

}  // namespace drover::cli
