#include "server/scheduler/lending.h"

#include <algorithm>
#include <iterator>

#include "client/base/limits.h"
#include "server/scheduler/deadlocks.h"

namespace drover {
namespace {

// How many jobs Job.awaited_job_ids names.
constexpr int kMaxAwaitedShown = 100;

// Whether the lender's CPUs can be used. A stuck one has given them up already,
// and a worker that runs nothing beyond its slots has no thread for a borrower.
bool LendsCpus(const Job& lender, const KnownWorker& worker) {
  return lender.hold != record::Change::HUNG &&
         worker.offer.runs_beyond_slots();
}

}  // namespace

void Lending::Await(const input::Await& await) {
  const JobId lender = await.ticket.job;
  const Job* job = jobs_.Find(lender);
  if (job == nullptr || !job->held() || job->ticket != await.ticket.number ||
      workers_.at(job->worker).identity.instance() != await.instance)
    return;
  Loan& loan = loans_[lender];
  const Loan before = std::exchange(loan, {.ticket = job->ticket});
  for (const auto& [id, rank] : before.wanted) Forget(lender, id);
  AddAwaited(lender, loan, await.jobs);
  if (before.ticket != loan.ticket) return;
  loan.wait = before.wait;
  loan.told_on = before.told_on;
  for (const JobId id : before.here) {
    if (!loan.wanted.contains(id)) continue;
    loan.here.insert(id);
    Refresh(lender, loan, id);
  }
}

void Lending::NoteRescheduled() {
  RefreshChangedJobs();
  for (auto& [lender, loan] : loans_) {
    std::vector<JobId> ids;
    for (const auto& [id, rank] : loan.wanted)
      std::ranges::copy(dependencies_.Of(id), std::back_inserter(ids));
    Want(lender, loan, std::move(ids), WaitersFor(lender));
  }
}

std::vector<JobId> Lending::Review() {
  RefreshChangedJobs();
  std::vector<JobId> changed;
  if (loans_.empty()) return changed;
  for (auto next = loans_.begin(); next != loans_.end();) {
    auto& [lender, loan] = *next;
    const bool is_current = IsCurrent(lender, loan);
    // The others in a circle may have stopped waiting.
    if (is_current && !loan.circular.empty())
      AddAwaited(lender, loan, std::exchange(loan.circular, {}));
    if (is_current && !(loan.awaited.empty() && loan.circular.empty())) {
      ++next;
      continue;
    }
    if (is_current && SetWait(lender, loan, NestedWait::kNone))
      changed.push_back(lender);
    for (const auto& [id, rank] : loan.wanted) Forget(lender, id);
    next = loans_.erase(next);
  }
  deadlocks_ = FindDeadlocks(loans_, jobs_, eligibility_);
  for (auto& [lender, loan] : loans_) {
    const NestedWait wait = deadlocks_.contains(lender)
                                ? NestedWait::kDeadlocked
                                : NestedWait::kExcused;
    if (SetWait(lender, loan, wait)) changed.push_back(lender);
  }
  return changed;
}

void Lending::CountLoans() {
  RefreshChangedJobs();
  if (loans_.empty() && places_.empty()) return;
  charged_.clear();
  places_.Clear();
  for (auto& [id, worker] : workers_.all()) worker.loans = {};
  for (auto& [lender, loan] : loans_) {
    const Job& job = jobs_.at(lender);
    KnownWorker& worker = workers_.at(job.worker);
    const Size size = jobs_.SizeOf(lender, job);
    places_.AddLender(*job.class_queue);
    if (worker.offer.runs_beyond_slots()) ++worker.loans.count;
    if (LendsCpus(job, worker)) worker.loans.size += size;
    loan.unused = size.millicpus;
    for (auto id = loan.here.begin(); id != loan.here.end() && loan.unused > 0;
         ++id)
      Charge(lender, loan, *id);
  }
  for (auto& [id, worker] : workers_.all()) RecallQueuedJobs(worker);
}

void Lending::NoteBorrowed(JobId lender, JobId borrower) {
  RefreshChangedJobs();
  Loan& loan = loans_.at(lender);
  if (loan.here.contains(borrower)) Charge(lender, loan, borrower);
}

NestedWait Lending::WaitOf(JobId id, const Job& job) const {
  const auto loan = loans_.find(id);
  return loan != loans_.end() && loan->second.ticket == job.ticket
             ? loan->second.wait
             : NestedWait::kNone;
}

const std::string* Lending::FindDeadlock(JobId id) const {
  const auto found = deadlocks_.find(id);
  return found == deadlocks_.end() ? nullptr : &found->second;
}

void Lending::Annotate(v1::Job& job) const {
  const auto loan = loans_.find(JobId(job.id()));
  if (loan == loans_.end()) return;
  job.set_awaited_job_count(std::ssize(loan->second.awaited));
  for (const JobId id : loan->second.awaited) {
    if (job.awaited_job_ids_size() == kMaxAwaitedShown) break;
    job.add_awaited_job_ids(id.value());
  }
}

Lending::JobSet Lending::WaitersFor(JobId id) const {
  JobSet waiters = {id};
  for (std::vector<JobId> pending = {id}; !pending.empty();) {
    const JobId next = pending.back();
    pending.pop_back();
    for (auto edge = edges_.lower_bound({next, JobId()});
         edge != edges_.end() && edge->first == next; ++edge) {
      if (waiters.insert(edge->second).second) pending.push_back(edge->second);
    }
  }
  return waiters;
}

void Lending::AddAwaited(JobId lender, Loan& loan,
                         const std::vector<JobId>& ids) {
  const JobSet waiters = WaitersFor(lender);
  Want(lender, loan, ids, waiters);
  for (const JobId id : ids) {
    if (loan.wanted.contains(id)) {
      loan.awaited.insert(id);
    } else if (waiters.contains(id) && jobs_.IsUnfinished(id)) {
      loan.circular.push_back(id);
    }
  }
}

void Lending::Want(JobId lender, Loan& loan, std::vector<JobId> ids,
                   const JobSet& skipped) {
  // The loop appends to `ids`, so that a long chain needs no recursion.
  for (size_t i = 0; i < ids.size() && std::ssize(edges_) < kMaxLentToJobs;
       ++i) {
    const JobId id = ids[i];
    if (skipped.contains(id) || !jobs_.IsUnfinished(id) ||
        !loan.wanted.try_emplace(id).second)
      continue;
    edges_.emplace(id, lender);
    Refresh(lender, loan, id);
    std::ranges::copy(dependencies_.Of(id), std::back_inserter(ids));
  }
}

void Lending::Forget(JobId lender, JobId wanted) {
  edges_.erase({wanted, lender});
  const auto other = edges_.lower_bound({wanted, JobId()});
  if (Job* job = jobs_.Find(wanted))
    job->wanted = other != edges_.end() && other->first == wanted;
}

void Lending::Refresh(JobId lender, Loan& loan, JobId id) {
  std::optional<Loan::ClassRank>& rank = loan.wanted.at(id);
  if (rank) loan.ready.erase({*rank, id});
  rank.reset();
  loan.under_way.erase(id);
  const bool was_borrower = loan.here.erase(id) + loan.elsewhere.erase(id) > 0;
  if (!jobs_.IsUnfinished(id)) {
    loan.awaited.erase(id);
    loan.wanted.erase(id);
    return Forget(lender, id);
  }
  Job& job = jobs_.at(id);
  job.wanted = true;
  if (job.listed_in == Job::ListedIn::kReadyQueues) {
    rank.emplace(-int64_t{job.job_class().priority}, job.class_queue->serial);
    loan.ready.emplace(*rank, id);
  } else if (!job.awaits_dependencies) {
    loan.under_way.insert(id);
  }
  // A job that is older than the lender, and that ran already, has CPUs of its
  // own. If it counted, each job of a batch that waits for the one before would
  // make room for the next.
  const bool borrows = job.held() && !job.alerted &&
                       (was_borrower || id > lender || !job.started());
  const Job* owner = jobs_.Find(lender);
  if (borrows && owner != nullptr)
    (job.worker == owner->worker ? loan.here : loan.elsewhere).insert(id);
}

void Lending::RefreshChangedJobs() {
  std::vector<JobId> lenders;
  for (const JobId id : jobs_.TakeChangedWanted()) {
    lenders.clear();
    for (auto edge = edges_.lower_bound({id, JobId()});
         edge != edges_.end() && edge->first == id; ++edge)
      lenders.push_back(edge->second);
    for (const JobId lender : lenders) Refresh(lender, loans_.at(lender), id);
  }
}

bool Lending::IsCurrent(JobId lender, const Loan& loan) const {
  const Job* job = jobs_.Find(lender);
  return job != nullptr && job->held() && job->ticket == loan.ticket;
}

bool Lending::SetWait(JobId lender, Loan& loan, NestedWait wait) {
  const ChannelId channel = workers_.at(jobs_.at(lender).worker).channel;
  // No attempt is lending at the start of a channel.
  const NestedWait told = std::exchange(loan.told_on, channel) == channel
                              ? loan.wait
                              : NestedWait::kNone;
  if (channel && wait != told)
    step_.UpdateFor(channel).lendings.push_back({{lender, loan.ticket}, wait});
  return std::exchange(loan.wait, wait) != wait;
}

// Jobs that were sent ahead count as having the CPUs that a borrower needs, and
// cannot start in them.
void Lending::RecallQueuedJobs(KnownWorker& worker) {
  const bool has_lenders = worker.channel && worker.loans.count > 0;
  if (std::exchange(worker.recalled_for_loans, has_lenders) || !has_lenders)
    return;
  if (worker.taken.millicpus <= worker.credit_running * kMillicpusPerSlot)
    return;
  for (const JobId id : worker.HeldJobs()) {
    const Job& job = jobs_.at(id);
    if (!job.started() && !loans_.contains(id))
      step_.UpdateFor(worker.channel).recalls.push_back({id, job.ticket});
  }
}

void Lending::Charge(JobId lender, Loan& loan, JobId borrower) {
  if (!charged_.insert(borrower).second) return;
  const int64_t used = std::min(
      loan.unused, jobs_.SizeOf(borrower, jobs_.at(borrower)).millicpus);
  loan.unused -= used;
  const Job& job = jobs_.at(lender);
  KnownWorker& worker = workers_.at(job.worker);
  if (LendsCpus(job, worker)) worker.loans.used_millicpus += used;
}

}  // namespace drover
