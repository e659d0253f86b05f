#include "server/worker/diagnosis_runner.h"

#include <chrono>
#include <system_error>

#include "server/worker/diagnosis_message.h"

namespace drover::worker {
namespace {

// Runs `work` on a pool for stacks, which is made if need be. Returns false if
// there is no room for it.
bool SubmitForStacks(std::unique_ptr<pool::Pool>& stacks,
                     std::function<void()> work) {
  try {
    // Each tool has a time limit, so only a hung read of /proc lasts this long.
    if (stacks == nullptr) {
      stacks = std::make_unique<pool::Pool>(pool::Options{
          .slots = 2,
          .max_limbo = 16,
          .max_queued = 4096,
          .stuck_policy = pool::RunningLongerThan(std::chrono::seconds(30)),
          .tick = std::chrono::milliseconds(50),
          .shutdown_grace = {},
          .name = "stacks"});
    }
    stacks->Submit(std::move(work));
    return true;
  } catch (const pool::Refused&) {
    return false;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace

// In this file only a posted call uses `this`, and the mailbox drops that call
// if the dispatcher has stopped.
void DiagnosisRunner::Diagnose(const std::shared_ptr<Attempt>& attempt,
                               const StuckRule::State& stuck_state,
                               process::Depth depth, Callback done) {
  const uint64_t id = ++last_id_;
  const auto wait = shared_->options.diagnosis_wait;
  const auto deadline =
      std::chrono::steady_clock::now() +
      (depth == process::Depth::kWithStacks ? wait * 17 / 10 : wait);
  requests_[id] = {attempt, stuck_state, depth, deadline, std::move(done)};
  deadlines_.insert({deadline, id});
  try {
    shared_->diagnosis_pool.Submit([this, id, attempt, shared = shared_] {
      shared->mailbox.Post(
          [this, id,
           found = attempt->Diagnose(process::Depth::kWithoutStacks)] {
            OnFound(id, found);
          });
    });
  } catch (const pool::Refused&) {  // NOLINT(bugprone-empty-catch)
    // CompleteOverdue will answer the request at its deadline.
  }
}

void DiagnosisRunner::OnFound(uint64_t id, const process::Diagnosis& found) {
  const auto entry = requests_.find(id);
  if (entry == requests_.end()) return;
  Request& request = entry->second;
  request.found = found;
  if (request.depth == process::Depth::kWithoutStacks ||
      found.processes.empty())
    return Complete(id);
  const auto finish = [this, id, found](const process::Diagnosis& fuller) {
    if (!requests_.contains(id)) return;
    requests_[id].found = fuller.processes.empty() ? found : fuller;
    Complete(id);
  };
  request.found = Fallback(request, found);
  if (!TakeStacks(request_stacks_, request.attempt, finish)) Complete(id);
}

void DiagnosisRunner::FollowUp(const std::shared_ptr<Attempt>& attempt,
                               const StuckRule::State& stuck_state,
                               Callback done) {
  TakeStacks(follow_up_stacks_, attempt,
             [attempt, stuck_state,
              done = std::move(done)](const process::Diagnosis& found) {
               if (!found.processes.empty())
                 done(BuildDiagnosis(*attempt, stuck_state, found));
             });
}

bool DiagnosisRunner::TakeStacks(std::unique_ptr<pool::Pool>& stacks,
                                 const std::shared_ptr<Attempt>& attempt,
                                 StackLook::Waiter waiter) {
  StackLook& look = stack_looks_[attempt];
  const auto work = [this, attempt, begun = look.begun, shared = shared_] {
    if (begun->exchange(true)) return;
    FinishedLook result = {.began = std::chrono::steady_clock::now()};
    if (!attempt->ended())
      result.found = attempt->Diagnose(process::Depth::kWithStacks);
    shared->mailbox.Post([this, attempt, result = std::move(result)] {
      OnStacks(attempt, result);
    });
  };
  if (!SubmitForStacks(stacks, work)) {
    if (look.waiters.empty()) stack_looks_.erase(attempt);
    return false;
  }
  look.waiters.push_back(std::move(waiter));
  return true;
}

void DiagnosisRunner::OnStacks(const std::shared_ptr<Attempt>& attempt,
                               FinishedLook look) {
  const auto ended = stack_looks_.extract(attempt);
  for (const auto& waiter : ended.mapped().waiters) waiter(look.found);
  std::erase_if(finished_looks_,
                [](const auto& entry) { return entry.first.expired(); });
  if (!look.found.processes.empty() && attempt->stuck_state().stuck())
    finished_looks_[attempt] = std::move(look);
}

// Earlier stacks still hold if the attempt has made no progress since.
process::Diagnosis DiagnosisRunner::Fallback(const Request& request,
                                             process::Diagnosis found) const {
  const auto earlier = finished_looks_.find(request.attempt);
  if (earlier != finished_looks_.end() &&
      request.stuck_state.cause == v1::Diagnosis::STALLED &&
      std::chrono::steady_clock::now() - earlier->second.began <
          request.stuck_state.quiet_for) {
    found = earlier->second.found;
    found.summary += "; its stacks are from an earlier look";
  } else {
    found.summary += "; its stacks were not ready in time";
  }
  return found;
}

void DiagnosisRunner::CompleteOverdue(pool::TimePoint now) {
  while (next_deadline() <= now) Complete(deadlines_.begin()->second);
}

pool::TimePoint DiagnosisRunner::next_deadline() const {
  return deadlines_.empty() ? pool::TimePoint::max()
                            : deadlines_.begin()->first;
}

void DiagnosisRunner::Complete(uint64_t id) {
  Request request = std::move(requests_.extract(id).mapped());
  deadlines_.erase({request.deadline, id});
  if (!request.found) {
    request.found = process::Diagnosis{
        .summary = "it is running " + request.attempt->Describe() +
                   ", and the look at what it waits on has not returned"};
  }
  request.done(
      BuildDiagnosis(*request.attempt, request.stuck_state, *request.found));
}

}  // namespace drover::worker
