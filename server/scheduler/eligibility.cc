#include "server/scheduler/eligibility.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "client/base/limits.h"
#include "client/base/text.h"
#include "server/model/job_kind.h"
#include "server/model/spec.h"

namespace drover {
namespace {

constexpr size_t kMaxWarnings = 8;

// Whether the worker is in service and offers all that the class needs.
// WorkerNeedKey and ExplainWorkerNeed must cover the same needs.
bool OffersWork(const KnownWorker& worker, const JobClass& job_class) {
  return worker.channel && worker.has_slots() &&
         (job_class.task.empty() ? worker.offer.runs_commands()
                                 : worker.tasks.contains(job_class.task)) &&
         (!job_class.needs_managed_streams || worker.offer.manages_streams()) &&
         std::ranges::includes(worker.labels, job_class.worker_labels);
}

bool AcceptsRights(const KnownWorker& worker, const JobClass& job_class) {
  return !job_class.confined || !worker.offer.refuses_confined() ||
         std::ranges::count(worker.offer.handlers(), job_class.task) > 0;
}

bool CanRun(const KnownWorker& worker, const JobClass& job_class,
            const Size& size) {
  return OffersWork(worker, job_class) && AcceptsRights(worker, job_class) &&
         (size == kOneSlot || size.FitsIn(worker.Capacity()));
}

std::string SizeKey(const Size& size) {
  if (size == kOneSlot) return "";
  return absl::StrCat(size.millicpus, ",", size.memory_bytes, ",", size.gpus,
                      ";");
}

// The server's own jobs are few and urgent, so they may have room that is kept
// for a larger job.
bool IgnoresReservations(const JobClass& job_class) {
  return job_class.queue == kInternalQueue;
}

// Two classes of one size have the same key only if the same workers can run
// both.
std::string WorkerNeedKey(const JobClass& job_class) {
  std::string key =
      absl::StrCat(job_class.needs_managed_streams ? "s" : "-",
                   job_class.confined ? "c" : "-", job_class.task);
  for (const auto& [name, value] : job_class.worker_labels)
    absl::StrAppend(&key, "\n", name, "\n", value.size(), " ", value);
  return key;
}

std::string ExplainWorkerNeed(const JobClass& job_class) {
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

std::string ExplainResource(const v1::Resource& resource) {
  const std::string subject =
      absl::StrCat("the resource ", resource.name(), ", which is ");
  if (!resource.quarantined())
    return absl::StrCat(subject, "at its limit of ", resource.limit());
  const v1::Resource::Quarantine& quarantine = resource.quarantines(0);
  return absl::StrCat(
      subject, "quarantined", quarantine.worker().empty() ? "" : " on ",
      quarantine.worker(), " since job ", quarantine.job_id(), " got stuck");
}

std::string ExplainAutomaticResource(const v1::Resource& resource) {
  std::string text =
      resource.quarantined()
          ? ExplainResource(resource)
          : absl::StrCat("the resource ", resource.name(), ", whose ",
                         resource.stuck(),
                         " stuck jobs have their share of limbo");
  text += IsKind(resource.name()) ? "; this job is of that kind"
                                  : "; this job's arguments or folder name it";
  const bool is_probed =
      resource.running() > resource.stuck() ||
      std::ranges::any_of(resource.quarantines(),
                          &v1::Resource::Quarantine::has_next_probe_time);
  if (!is_probed) text += ", and none starts until a stuck one moves or ends";
  return text;
}

// Whether the job must not be sent ahead. In a worker's queue it would hold its
// resources while idle, and if the worker died nobody would know whether it had
// started.
bool NeedsFreeSlot(const Job& job) {
  const JobClass& job_class = job.job_class();
  return job_class.at_most_once || !job_class.resources.empty() ||
         !job_class.suspects.empty() || job.may_crash_worker;
}

}  // namespace

// This runs for every job that is placed, so a job that passes must cost no
// allocation. The order of the rules decides which reason a user is shown.
std::optional<Refusal> Eligibility::Check(
    const Job& job, std::vector<Router::Candidate>* candidates,
    const LentPlaces* lent) const {
  const JobClass& job_class = job.job_class();
  // A missing key comes first, because the other waits end by themselves or
  // were asked for.
  if (!job.held() && catalog_.LacksKeyFor(job_class))
    return Refusal{v1::Job::ENCRYPTION_KEY, "", FormatKeyId(job_class.key)};

  // ReadyQueues never offers placement a job that fails these four rules, or
  // the queue's limit below, so they need no unblocking.
  if (job.awaits_dependencies) return Refusal{v1::Job::DEPENDENCY};
  if (job.stop == record::Change::SUPERSEDE)
    return Refusal{v1::Job::EARLIER_ATTEMPT};
  if (job.listed_in == Job::ListedIn::kTimers) return Refusal{v1::Job::TIME};
  if (job.queue().paused) return Refusal{v1::Job::PAUSED_QUEUE};

  if (IsSuspended(job_class.attachment))
    return Refusal{v1::Job::SUSPENDED_CLIENT, job_class.attachment};

  // A job in a worker's queue has already passed the remaining rules.
  if (job.held()) return std::nullopt;
  if (const std::string* resource = resources_.FindBlocker(job_class, lent))
    return Refusal{v1::Job::RESOURCE, *resource,
                   job_class.is_probe_task ? "probe" : ""};
  if (auto refusal = CheckWorkers(job, candidates)) return refusal;
  if (job.queue().at_limit(lent != nullptr ? lent->InQueue(job.queue()) : 0))
    return Refusal{v1::Job::QUEUE_LIMIT};
  // This comes after the resources, as `drover map` must see which of its jobs
  // those hold back.
  if (IsAtClientLimit(job_class)) {
    return Refusal{v1::Job::CLIENT_LIMIT, job_class.attachment,
                   absl::StrCat(job_class.client_limit)};
  }
  return std::nullopt;
}

std::vector<const KnownWorker*> Eligibility::WorkersFor(const Job& job) const {
  std::vector<const KnownWorker*> able;
  for (const auto& [id, worker] : workers_.all()) {
    if (CanRun(worker, job.job_class(), job.policy().size))
      able.push_back(&worker);
  }
  return able;
}

bool Eligibility::IsAtClientLimit(const JobClass& job_class) const {
  if (job_class.client_limit == 0) return false;
  const auto running = running_for_client_.find(job_class.attachment);
  return running != running_for_client_.end() &&
         running->second >= job_class.client_limit;
}

std::optional<Refusal> Eligibility::CheckWorkers(
    const Job& job, std::vector<Router::Candidate>* candidates) const {
  const JobClass& job_class = job.job_class();
  const Size& size = job.policy().size;
  const bool needs_free_slot = NeedsFreeSlot(job);
  const std::string* quarantined = nullptr;
  int fewest_hangs = std::numeric_limits<int>::max();
  if (candidates != nullptr) candidates->clear();
  for (const auto& [id, worker] : workers_.all()) {
    if (!CanRun(worker, job_class, size)) continue;
    quarantined = resources_.FindBlockerOn(*job.class_queue, worker);
    if (quarantined != nullptr) continue;
    if (candidates == nullptr) return std::nullopt;

    // A probe goes only to the workers where its resources have hung least.
    const int hangs = resources_.HangsOn(job_class, worker.name());
    if (hangs > fewest_hangs) continue;
    if (hangs < std::exchange(fewest_hangs, hangs)) candidates->clear();
    Availability availability = worker.AvailabilityFor(size);
    if (availability == Availability::kFull && !worker.reservations.empty() &&
        IgnoresReservations(job_class) &&
        worker.SizeToAssign(size).FitsIn(worker.Free()))
      availability = Availability::kFreeSlot;
    if (availability == Availability::kCanQueue &&
        (needs_free_slot || resources_.RestrictsKind(*job.class_queue, worker)))
      availability = Availability::kFull;
    candidates->push_back({id, availability,
                           worker.taken.millicpus - worker.loans.used_millicpus,
                           worker.credit_running});
  }
  if (candidates != nullptr && !candidates->empty()) return std::nullopt;
  if (quarantined == nullptr)
    return Refusal{v1::Job::WORKER, "",
                   SizeKey(size) + WorkerNeedKey(job_class)};
  // A resource keeps the job off each worker that could run it. Another
  // worker may come at any time, so the job is retried like one without a slot.
  return Refusal{v1::Job::RESOURCE, *quarantined,
                 NoSlotFor(job, SizeKey(size)).need,
                 /*recheck_each_step=*/true};
}

// A backlog may have any number of sizes. While nothing is left for any of them
// they share one refusal, so that a step need not try each.
Refusal Eligibility::NoSlotFor(const Job& job) const {
  const Size& size = job.policy().size;
  const auto has_nothing = [&](const auto& entry) {
    return !OffersWork(entry.second, job.job_class()) ||
           IsExhaustedFor(entry.second, size);
  };
  if (size == kOneSlot || IgnoresReservations(job.job_class()) ||
      !std::ranges::all_of(workers_.all(), has_nothing))
    return NoSlotFor(job, SizeKey(size));
  return NoSlotFor(job, size.gpus > 0           ? "gpus;"
                        : size.memory_bytes > 0 ? "memory;"
                                                : "cpus;");
}

Refusal Eligibility::NoSlotFor(const Job& job,
                               const std::string& size_key) const {
  const JobClass& job_class = job.job_class();
  // The string encodes everything about the job that CheckWorkers looks at. It
  // is only compared, so its letters and separators are arbitrary.
  std::string need = absl::StrCat(NeedsFreeSlot(job) ? "f" : "-",
                                  job_class.is_probe_task ? "p" : "-",
                                  IgnoresReservations(job_class) ? "i" : "-",
                                  size_key, WorkerNeedKey(job_class));
  const bool automatic = job_class.resources.empty();
  for (const std::string* name : resources_.HeldBy(*job.class_queue)) {
    const bool may_block =
        automatic ? resources_.Knows(*name) : resources_.IsQuarantined(*name);
    if (may_block) absl::StrAppend(&need, automatic ? "\v" : "\t", *name);
  }
  return {v1::Job::SLOT, "", std::move(need), /*recheck_each_step=*/true};
}

WaitReason Eligibility::WhyWaiting(JobId id, const Job& job) const {
  std::vector<Router::Candidate> candidates;
  if (const std::optional<Refusal> refusal = Check(job, &candidates))
    return {refusal->reason, Explain(id, job, *refusal), refusal->subject};
  std::vector<const KnownWorker*> workers;
  workers.reserve(candidates.size());
  for (const Router::Candidate& candidate : candidates)
    workers.push_back(&workers_.at(candidate.id));
  return ExplainLackOfRoom(id, job.policy().size, workers);
}

std::vector<std::string> Eligibility::WarnOf(
    std::span<const JobClass> job_classes) const {
  std::vector<std::string> warnings;
  for (const JobClass& job_class : job_classes) {
    const Size size = catalog_.PolicyFor(job_class).size;
    if (size == kOneSlot && !job_class.confined) continue;
    const std::optional<std::string> need = ExplainUnfit(job_class, size);
    if (!need) continue;
    std::string warning =
        "no worker that is present can run the job, so it waits for " + *need;
    if (std::ranges::count(warnings, warning) == 0)
      warnings.push_back(std::move(warning));
    if (warnings.size() == kMaxWarnings) break;
  }
  return warnings;
}

std::optional<std::string> Eligibility::ExplainUnfit(const JobClass& job_class,
                                                     const Size& size) const {
  std::vector<const KnownWorker*> too_small;
  const KnownWorker* refuser = nullptr;
  for (const auto& [id, worker] : workers_.all()) {
    if (!OffersWork(worker, job_class)) continue;
    if (CanRun(worker, job_class, size)) return std::nullopt;
    if (size.FitsIn(worker.Capacity())) {
      refuser = &worker;
    } else {
      too_small.push_back(&worker);
    }
  }
  if (refuser != nullptr) {
    return absl::StrCat(
        "a worker that can confine it, as it came with less than an admin's "
        "rights; ",
        refuser->name(),
        " cannot, and runs such jobs only if its operator sets "
        "allow_unconfined");
  }
  if (too_small.empty()) return std::nullopt;
  return ExplainTooLarge(size, too_small);
}

std::string Eligibility::Explain(JobId id, const Job& job,
                                 const Refusal& refusal) const {
  const JobClass& job_class = job.job_class();
  switch (refusal.reason) {
    case v1::Job::ENCRYPTION_KEY:
      return absl::StrCat(
          "the key ", FormatKeyId(job_class.key),
          ", which its environment is encrypted with, to be in the server's ",
          catalog_.keys.file(),
          "; append to that file the key file of the server or replica that "
          "accepted the job");
    case v1::Job::DEPENDENCY: {
      const auto [first, count] = dependencies_.Awaited(id);
      return absl::StrCat(
          "job ", first.value(),
          count > 1 ? absl::StrCat(" and ", count - 1, " more") : "",
          " to complete");
    }
    case v1::Job::EARLIER_ATTEMPT:
      return absl::StrCat("its attempt ", job.attempt, " to die");
    case v1::Job::TIME:
      return absl::FormatTime("its time, %Y-%m-%dT%H:%M:%SZ",
                              absl::FromUnixMicros(ToMicros(job.since)),
                              absl::UTCTimeZone());
    case v1::Job::PAUSED_QUEUE:
      return absl::StrCat("the queue ", job_class.queue, " to be resumed");
    case v1::Job::SUSPENDED_CLIENT:
      return "its client, which is suspended, to be continued";
    case v1::Job::RESOURCE: {
      const v1::Resource resource = resources_.Describe(refusal.subject);
      return job_class.resources.empty() ? ExplainAutomaticResource(resource)
                                         : ExplainResource(resource);
    }
    case v1::Job::WORKER:
      return ExplainUnfit(job_class, job.policy().size)
          .value_or(ExplainWorkerNeed(job_class));
    case v1::Job::QUEUE_LIMIT:
      return absl::StrCat("the queue ", job_class.queue,
                          ", which is at its limit of ", job.queue().limit);
    case v1::Job::CLIENT_LIMIT:
      return absl::StrCat(
          "another job of its client to end, as the client "
          "runs at most ",
          job_class.client_limit, " at once");
    default:
      return kWaitsForSlot;
  }
}

void Eligibility::Block(ClassQueue& class_queue, Refusal refusal) {
  // AfterPlacement unblocks everything that is blocked under SLOT.
  if (refusal.recheck_each_step) {
    refusal.reason = v1::Job::SLOT;
    refusal.subject.clear();
  }
  ready_.Block(class_queue, refusal);
}

void Eligibility::CountHeld(const Job& job, int32_t delta) {
  ready_.CountHeld(job.queue(), delta);
  if (job.hold != record::Change::HUNG) CountForClient(job, delta);
}

void Eligibility::CountForClient(const Job& job, int32_t delta) {
  const JobClass& job_class = job.job_class();
  if (job_class.client_limit == 0) return;
  const auto running =
      running_for_client_.try_emplace(job_class.attachment).first;
  running->second += delta;
  if (running->second == 0) running_for_client_.erase(running);
  if (delta < 0) ready_.Unblock(v1::Job::CLIENT_LIMIT, job_class.attachment);
}

void Eligibility::SetSuspended(const std::string& attachment, bool suspended) {
  if (suspended) {
    suspended_.insert(attachment);
  } else {
    suspended_.erase(attachment);
    ready_.Unblock(v1::Job::SUSPENDED_CLIENT, attachment);
  }
}

void Eligibility::BeforePlacement(const std::set<std::string>& resources) {
  for (const std::string& name : resources)
    ready_.Unblock(v1::Job::RESOURCE, name);
}

void Eligibility::AfterPlacement() {
  ready_.Unblock(v1::Job::SLOT);
  if (const auto time = resources_.NextDeadline()) step_.WakeAt(*time);
}

}  // namespace drover
