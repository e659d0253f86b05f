#include "server/scheduler/deadlocks.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <set>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/quantities.h"
#include "server/model/size.h"
#include "server/scheduler/room.h"

namespace drover {
namespace {

Size WithoutCpus(Size size) {
  size.millicpus = 0;
  return size;
}

// Works out which lenders are "blocked". All are at first. One that waits for a
// job that can run is not, and what it keeps may then let the job of another
// run. Those that remain wait only for each other.
class BlockedLenders {
 public:
  BlockedLenders(const std::map<JobId, Loan>& loans, const JobTable& jobs,
                 const Eligibility& eligibility)
      : jobs_(jobs), eligibility_(eligibility) {
    for (const auto& [lender, loan] : loans) {
      blocked_.insert(lender);
      if (KeptBy(lender) == Size()) continue;
      Kept& kept = kept_[jobs_.at(lender).worker];
      kept.size += KeptBy(lender);
      kept.lenders.insert(lender);
    }
    // Inner jobs have higher ids, so going backwards takes few rounds.
    for (bool changed = true; changed;) {
      changed = false;
      for (const auto& [lender, loan] : std::views::reverse(loans)) {
        if (!blocked_.contains(lender) || !MayGoOn(loan)) continue;
        Unblock(lender);
        changed = true;
      }
    }
  }

  bool contains(JobId lender) const { return blocked_.contains(lender); }

  // Says what a ready job of a blocked lender needs, and who keeps it.
  std::string ExplainLack(JobId id) const {
    const Job& job = jobs_.at(id);
    const std::vector<const KnownWorker*> workers =
        eligibility_.WorkersFor(job);
    const KnownWorker& worker = *workers.front();
    const Size lack = FirstLack(job.policy().size, RoomOn(worker));
    const auto amount_in = [&](const Size& size) {
      if (lack.gpus == 0) return FormatSize(size.memory_bytes) + " of memory";
      return absl::StrCat(size.gpus, size.gpus == 1 ? " GPU" : " GPUs");
    };
    const Kept& kept = kept_.at(worker.id());
    return absl::StrCat(
        "job ", id.value(), ", which needs ", amount_in(lack), "; ",
        worker.name(), " has ", amount_in(worker.Capacity()), ", and ",
        amount_in(kept.size), " stays with ", NameKeepers(kept, lack),
        workers.size() > 1 ? "; it is the same on the other workers" : "");
  }

 private:
  // What the blocked lenders keep on one worker.
  struct Kept {
    Size size;
    std::set<JobId> lenders;
  };

  Size KeptBy(JobId lender) const {
    return WithoutCpus(jobs_.SizeOf(lender, jobs_.at(lender)));
  }

  // What the worker will have once all but the blocked lenders have ended.
  Size RoomOn(const KnownWorker& worker) const {
    const auto kept = kept_.find(worker.id());
    return worker.Capacity() -
           (kept == kept_.end() ? Size() : kept->second.size);
  }

  // A job that has no worker at all does not wait for lenders. Its other
  // reasons to wait do not matter: the lenders' own hangs may be the cause.
  bool IsKeptOut(const Job& job) const {
    const Size needed = WithoutCpus(job.policy().size);
    if (kept_.empty() || needed == Size()) return false;
    const std::vector<const KnownWorker*> workers =
        eligibility_.WorkersFor(job);
    return !workers.empty() &&
           std::ranges::none_of(workers, [&](const KnownWorker* worker) {
             return needed.FitsIn(RoomOn(*worker));
           });
  }

  bool MayGoOn(const Loan& loan) const {
    for (const JobId id : loan.under_way) {
      if (!blocked_.contains(id)) return true;
    }
    // The first job of each class stands for all.
    for (auto next = loan.ready.begin(); next != loan.ready.end();) {
      const auto [rank, id] = *next;
      if (!IsKeptOut(jobs_.at(id))) return true;
      next = loan.ready.lower_bound({{rank.first, rank.second + 1}, JobId()});
    }
    return false;
  }

  void Unblock(JobId lender) {
    blocked_.erase(lender);
    if (KeptBy(lender) == Size()) return;
    Kept& kept = kept_.at(jobs_.at(lender).worker);
    kept.size -= KeptBy(lender);
    kept.lenders.erase(lender);
  }

  // For example, "the waiting jobs 1, 2".
  std::string NameKeepers(const Kept& kept, const Size& lack) const {
    constexpr size_t kMaxNamed = 10;
    std::vector<int64_t> ids;
    for (const JobId lender : kept.lenders) {
      const Size size = KeptBy(lender);
      if ((lack.gpus > 0 ? size.gpus : size.memory_bytes) == 0) continue;
      if (ids.size() == kMaxNamed)
        return absl::StrCat("the waiting jobs ", absl::StrJoin(ids, ", "),
                            " and more");
      ids.push_back(lender.value());
    }
    return absl::StrCat(
        ids.size() == 1 ? "the waiting job " : "the waiting jobs ",
        absl::StrJoin(ids, ", "));
  }

  const JobTable& jobs_;
  const Eligibility& eligibility_;
  absl::flat_hash_set<JobId> blocked_;
  std::map<WorkerId, Kept> kept_;
};

}  // namespace

std::map<JobId, std::string> FindDeadlocks(const std::map<JobId, Loan>& loans,
                                           const JobTable& jobs,
                                           const Eligibility& eligibility) {
  const BlockedLenders blocked(loans, jobs, eligibility);
  std::map<JobId, std::string> found;
  for (const auto& [lender, loan] : loans) {
    if (!blocked.contains(lender)) continue;
    std::string awaited;
    if (!loan.ready.empty()) {
      awaited = blocked.ExplainLack(loan.ready.begin()->second);
    } else if (!loan.circular.empty()) {
      const JobId other = loan.circular.front();
      awaited = other == lender ? "itself"
                                : absl::StrCat("job ", other.value(),
                                               ", which waits for it");
    } else if (loan.under_way.empty()) {
      // The dependencies that could run are not wanted, which they would be
      // unless they waited for the lender.
      awaited =
          absl::StrCat("job ", loan.awaited.begin()->value(),
                       ", which depends on it or on a job that waits for it");
    } else {
      continue;
    }
    found[lender] = absl::StrCat("job ", lender.value(),
                                 " is in a deadlock: it waits for ", awaited);
  }
  return found;
}

}  // namespace drover
