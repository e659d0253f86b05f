// The rules that decide whether a job may run now, and on which workers.
// Placement and a job's `waiting_for` both go by Check, so they always agree.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/scheduler/current_step.h"
#include "server/scheduler/dependencies.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/lent_places.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/resources.h"
#include "server/scheduler/room.h"
#include "server/scheduler/router.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// To add a rule: refuse the job in Check, word the refusal in Explain, and
// unblock the refused jobs in the method that learns that they may now pass.
// A rule that counts attempts does so in CountHeld, and one that depends on the
// time unblocks in BeforePlacement and asks for a step in AfterPlacement. A
// rule about the worker goes in CheckWorkers, and must add what it looks at to
// the `need` in NoSlotFor.
class Eligibility {
 public:
  Eligibility(const Catalog& catalog, CurrentStep& step, ReadyQueues& ready,
              const WorkerTable& workers, const Resources& resources,
              const Dependencies& dependencies)
      : catalog_(catalog),
        step_(step),
        ready_(ready),
        workers_(workers),
        resources_(resources),
        dependencies_(dependencies) {}

  // Returns the first rule that the job fails, or nothing if it needs only
  // room. Unless the job is held already, a non-null `candidates` is then set
  // to the one or more workers that it may go to, full ones included. The
  // places in `lent`, if that is not null, count as free.
  std::optional<Refusal> Check(const Job& job,
                               std::vector<Router::Candidate>* candidates,
                               const LentPlaces* lent = nullptr) const;
  // The workers that offer what the job needs, and are large enough for it.
  std::vector<const KnownWorker*> WorkersFor(const Job& job) const;
  // The refusal for a job that passed Check but whose candidates are all full.
  Refusal NoSlotFor(const Job& job) const;
  // Says why an ACCEPTED job has not started. The detail completes the sentence
  // "The job waits for ...".
  WaitReason WhyWaiting(JobId id, const Job& job) const;
  // See ScheduleResponse.warnings.
  std::vector<std::string> WarnOf(std::span<const JobClass> job_classes) const;
  // Takes the class of a refused job out of placement until the refusal may no
  // longer hold.
  void Block(ClassQueue& class_queue, Refusal refusal);

  // The rest of the scheduler calls these when something that a rule depends on
  // has changed.
  void NoteCatalogChanged() {
    ready_.Unblock(v1::Job::ENCRYPTION_KEY);
    ready_.Unblock(v1::Job::WORKER);
  }
  // A worker has made a new offer, has got slots after having none, or has
  // grown.
  void NoteWorkerChanged() { ready_.Unblock(v1::Job::WORKER); }
  // A worker has begun (+1) or ceased (-1) to hold the job.
  void CountHeld(const Job& job, int32_t delta);
  // A held job has become stuck (+1), or is moving again (-1).
  void CountStuck(const Job& job, int32_t delta) {
    CountForClient(job, -delta);
  }
  void SetSuspended(const std::string& attachment, bool suspended);
  // `resources` are those that may now admit a job that they refused.
  void BeforePlacement(const std::set<std::string>& resources);
  void AfterPlacement();

  bool IsSuspended(const std::string& attachment) const {
    return !suspended_.empty() && suspended_.contains(attachment);
  }

 private:
  // The part of Check that depends on the worker.
  std::optional<Refusal> CheckWorkers(
      const Job& job, std::vector<Router::Candidate>* candidates) const;
  // NoSlotFor, with `size_key` for what matters of the job's size.
  Refusal NoSlotFor(const Job& job, const std::string& size_key) const;
  std::string Explain(JobId id, const Job& job, const Refusal& refusal) const;
  // Describes the worker that such a job lacks, if some offer its work but each
  // of those is too small or cannot confine it.
  std::optional<std::string> ExplainUnfit(const JobClass& job_class,
                                          const Size& size) const;
  bool IsAtClientLimit(const JobClass& job_class) const;
  void CountForClient(const Job& job, int32_t delta);

  const Catalog& catalog_;
  CurrentStep& step_;
  ReadyQueues& ready_;
  const WorkerTable& workers_;
  const Resources& resources_;
  const Dependencies& dependencies_;

  // The attachments whose clients are suspended.
  std::set<std::string> suspended_;
  // For each attachment, how many of its jobs that have a `client_limit` are
  // held and not stuck. No entry is 0.
  std::map<std::string, int32_t> running_for_client_;
};

}  // namespace drover
