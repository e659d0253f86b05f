// What the scheduler can tell without changing anything.

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "client/base/text.h"
#include "server/scheduler/scheduler.h"

namespace drover {
namespace {

constexpr char kFreeSlot[] = "a free slot";

std::string DescribeNeed(const JobClass& job_class) {
  std::string need =
      job_class.task.empty()
          ? "a worker that runs commands"
          : absl::StrCat("a worker that has the task ", job_class.task);
  if (job_class.needs_managed_streams)
    need += " and supports streamed input and output files";
  if (!job_class.worker_labels.empty()) {
    absl::StrAppend(
        &need, " and is labelled ",
        absl::StrJoin(job_class.worker_labels, ", ", absl::PairFormatter("=")));
  }
  return Printable(need, kMaxLabelValueBytes);
}

std::string DescribeBlock(const v1::Resource& resource) {
  const std::string subject =
      absl::StrCat("the resource ", resource.name(), ", which is ");
  if (!resource.quarantined())
    return absl::StrCat(subject, "at its limit of ", resource.limit());
  const v1::Resource::Quarantine& quarantine = resource.quarantines(0);
  return absl::StrCat(
      subject, "quarantined", quarantine.worker().empty() ? "" : " on ",
      quarantine.worker(), " since job ", quarantine.job_id(), " got stuck");
}

}  // namespace

std::optional<int32_t> Scheduler::HeldAttempt(const std::string& instance,
                                              Ticket ticket) const {
  const auto found = jobs_.find(ticket.job);
  if (found == jobs_.end()) return std::nullopt;
  const Job& job = found->second;
  const bool holds = job.held() && job.ticket == ticket.number &&
                     workers_.at(job.worker).identity.instance() == instance;
  return holds ? std::optional(job.attempt) : std::nullopt;
}

OutputLimit Scheduler::OutputLimitOf(JobId id) const {
  const Job& job = jobs_.at(id);
  OutputLimit limit =
      OutputLimit::Of(job.class_queue->policy.keep_output_bytes);
  if (!job.class_queue->job_class->client_reads_output) return limit;
  // Only a spool can hold output back for the client. What is in it when the
  // attempt ends may not have been read yet.
  if (!workers_.at(job.worker).manages_streams) return OutputLimit::None();
  limit.tail_bytes = kMaxOutputTailBytes;
  return limit;
}

std::optional<AttemptLocation> Scheduler::LocationOf(JobId id) const {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || !found->second.held()) return std::nullopt;
  const Job& job = found->second;
  const KnownWorker& member = workers_.at(job.worker);
  return AttemptLocation{job.attempt, job.ticket, member.channel,
                         member.manages_streams,
                         job.class_queue->job_class->attachment};
}

ChannelId Scheduler::ChannelRunning(JobId id) const {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || !found->second.started()) return {};
  return workers_.at(found->second.worker).channel;
}

bool Scheduler::Needs(JobId id) const {
  return jobs_.contains(id) || dependencies_.HasDependants(id) || pins_.Has(id);
}

std::string Scheduler::DescribeAwaited(JobId id) const {
  const auto& [dependencies, unfinished] = dependencies_.at(id);
  const JobId first = *std::ranges::find_if(
      dependencies, [this](JobId other) { return IsUnfinished(other); });
  return absl::StrCat(
      "job ", first.value(),
      unfinished > 1 ? absl::StrCat(" and ", unfinished - 1, " more") : "",
      " to complete");
}

std::pair<v1::Job::WaitingFor, std::string> Scheduler::Hindrance(
    JobId id, const Job& job) const {
  const JobClass& job_class = *job.class_queue->job_class;
  // First, as the other waits end by themselves or were asked for.
  if (!job.held() && catalog_->LacksKeyFor(job_class))
    return {v1::Job::ENCRYPTION_KEY, DescribeMissingKey(job_class.key)};
  if (job.blocked) return {v1::Job::DEPENDENCY, DescribeAwaited(id)};
  if (job.stop == Change::SUPERSEDE) {
    return {v1::Job::EARLIER_ATTEMPT,
            absl::StrCat("its attempt ", job.attempt, " to die")};
  }
  if (job.place == Job::Place::kTimer) {
    return {v1::Job::TIME,
            absl::FormatTime("its time, %Y-%m-%dT%H:%M:%SZ",
                             absl::FromUnixMicros(ToMicros(job.since)),
                             absl::UTCTimeZone())};
  }
  const Queue& queue = *job.class_queue->queue;
  if (queue.paused) {
    return {v1::Job::PAUSED_QUEUE,
            absl::StrCat("the queue ", job_class.queue, " to be resumed")};
  }
  if (suspended_.contains(job_class.attachment)) {
    return {v1::Job::SUSPENDED_CLIENT,
            "its client, which is suspended, to be continued"};
  }
  const std::string* resource =
      job.held() ? nullptr : resources_.FindBlocker(job_class);
  if (!job.held() && resource == nullptr) {
    bool served = false;
    for (const auto& [worker, member] : workers_.all()) {
      if (!member.CanRun(job_class)) continue;
      served = true;
      resource = resources_.FindBlockerOn(job_class, member.identity.name());
      if (resource == nullptr) break;
    }
    if (!served) return {v1::Job::WORKER, DescribeNeed(job_class)};
  }
  if (resource != nullptr)
    return {v1::Job::RESOURCE, DescribeBlock(resources_.Describe(*resource))};
  if (!job.held() && queue.at_limit()) {
    return {v1::Job::QUEUE_LIMIT,
            absl::StrCat("the queue ", job_class.queue,
                         ", which is at its limit of ", queue.limit)};
  }
  return {v1::Job::SLOT, kFreeSlot};
}

void Scheduler::Annotate(v1::Job& job) const {
  const JobId id(job.id());
  if (job.state() == v1::Job::ACCEPTED) {
    // One that is missing has run since the store was read.
    const auto found = jobs_.find(id);
    auto [kind, detail] = found == jobs_.end()
                              ? std::pair(v1::Job::SLOT, std::string(kFreeSlot))
                              : Hindrance(id, found->second);
    job.set_waiting_for(kind);
    job.set_waiting_detail(std::move(detail));
  } else if (const auto progress = progress_.find(id);
             progress != progress_.end()) {
    *job.mutable_progress() = progress->second;
  }
}

std::vector<v1::Queue> Scheduler::DescribeQueues(const std::string& after,
                                                 size_t limit,
                                                 WallTime now) const {
  std::set<std::string> names;
  for (auto entry = ready_.queues().upper_bound(after);
       entry != ready_.queues().end() && names.size() < limit; ++entry) {
    names.insert(entry->first);
  }
  names.insert(ready_.paused().upper_bound(after), ready_.paused().end());
  for (const auto& [name, most] : catalog_->queue_limits) {
    if (most > 0 && name > after) names.insert(name);
  }
  std::vector<v1::Queue> described;
  for (auto name = names.begin();
       name != names.end() && described.size() < limit; ++name)
    described.push_back(DescribeQueue(*name, now));
  return described;
}

v1::Queue Scheduler::DescribeQueue(const std::string& name,
                                   WallTime now) const {
  v1::Queue described;
  described.set_name(name);
  described.set_paused(ready_.paused().contains(name));
  described.set_limit(catalog_->LimitOfQueue(name));
  Duration oldest{0};
  if (const auto queue = ready_.queues().find(name);
      queue != ready_.queues().end()) {
    described.set_accepted(queue->second.jobs[v1::Job::ACCEPTED]);
    described.set_started(queue->second.jobs[v1::Job::STARTED]);
    described.set_stuck(queue->second.jobs[v1::Job::STUCK]);
    oldest = ready_.OldestWait(now, &queue->second);
  }
  *described.mutable_oldest_waiting() = ToProto(oldest);
  return described;
}

std::vector<v1::Resource> Scheduler::DescribeResources(const std::string& after,
                                                       size_t limit) const {
  std::set<std::string> names = resources_.NamesAfter(after, limit);
  for (std::string& name : ready_.ResourcesAfter(after, limit))
    names.insert(std::move(name));
  std::vector<v1::Resource> described;
  for (auto name = names.begin();
       name != names.end() && described.size() < limit; ++name) {
    described.emplace_back(resources_.Describe(*name))
        .set_waiting(ready_.CountReady(*name).value_or(0));
  }
  return described;
}

std::optional<v1::Resource> Scheduler::DescribeResource(
    const std::string& name) const {
  const std::optional<int64_t> waiting = ready_.CountReady(name);
  if (!waiting && !resources_.Knows(name)) return std::nullopt;
  v1::Resource resource = resources_.Describe(name);
  resource.set_waiting(waiting.value_or(0));
  return resource;
}

std::vector<std::pair<ChannelId, v1::Worker>> Scheduler::DescribeWorkers()
    const {
  std::vector<std::pair<ChannelId, v1::Worker>> described;
  for (const auto& [id, member] : workers_.all()) {
    v1::Worker& worker =
        described.emplace_back(member.channel, v1::Worker()).second;
    worker.set_name(member.identity.name());
    worker.set_instance(member.identity.instance());
    worker.set_health(member.health());
    worker.mutable_tasks()->Add(member.tasks.begin(), member.tasks.end());
    worker.set_runs_commands(member.runs_commands);
    worker.mutable_labels()->insert(member.labels.begin(), member.labels.end());
  }
  return described;
}

SchedulerGauges Scheduler::ReadGauges(WallTime now) const {
  SchedulerGauges gauges{.unfinished = ready_.unfinished(),
                         .oldest_waiting = ready_.OldestWait(now),
                         .resources_quarantined = resources_.quarantined(),
                         .queues_paused = std::ssize(ready_.paused())};
  for (const auto& [id, member] : workers_.all())
    ++gauges.workers[member.health()];
  return gauges;
}

}  // namespace drover
