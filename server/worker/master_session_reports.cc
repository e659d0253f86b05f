// The part of MasterSession that turns changes in attempts into reports and
// output, in the order that the protocol requires.

#include <algorithm>
#include <optional>
#include <utility>

#include "client/base/time.h"
#include "server/worker/master_session.h"
#include "server/worker/message_keys.h"

namespace drover::worker {

void MasterSession::Update(const AttemptKey& key) {
  const auto found = attempts_.find(key);
  if (found == attempts_.end()) return;
  HeldAttempt& held = found->second;
  Attempt& attempt = *held.attempt;
  // Read ended() first: if it is true, no output or change can be missed below.
  const bool ended = attempt.ended();
  if (!attempt.started()) {
    if (ended) ReportReturn(found);
    return;
  }

  if (!held.awaits_credit && attempt.output() != nullptr &&
      attempt.output()->has_due()) {
    held.awaits_credit = true;
    output_queue_.push_back(key);
  }
  // An attempt that has already ended needs no STARTED, unless output follows.
  if (!ended || held.awaits_credit) ReportStart(held);
  ReportStuckChanges(held);
  output_queries_.Update(key);
  for (v1::AttachmentNotice& notice : attempt.TakeNotices())
    connection_.Add(std::move(notice));
  if (!ended && attempt.TakeProgressDue()) {
    auto report = NewReport(key, v1::Report::PROGRESS);
    *report->mutable_progress() = *attempt.progress();
    connection_.Add(std::move(report));
  }
  if (ended && !held.awaits_credit && !held.diagnosing) FinishAttempt(found);
}

void MasterSession::ReportStart(HeldAttempt& held) {
  if (std::exchange(held.start_reported, true)) return;
  connection_.Add(NewReport(held.attempt->key(), v1::Report::STARTED));
}

void MasterSession::ReportStuckChanges(HeldAttempt& held) {
  while (!held.diagnosing) {
    const std::optional<Attempt::StuckChange> next =
        held.attempt->TakeStuckChange();
    if (!next) return;
    ReportStart(held);
    const AttemptKey key = held.attempt->key();
    if (next->change == pool::Change::kDetached) {
      EnterLimbo(held);
    } else if (next->change == pool::Change::kMoving) {
      stuck_in_slots_.erase(key);
      held.lacks_stacks = false;
      if (held.stuck) connection_.Add(NewReport(key, v1::Report::MOVING));
      SetStuck(held, false);
    } else if (!next->stuck_state.stuck()) {
      // The attempt is not stuck. Its client has blocked it for so long that it
      // gives up its slot; see StuckRule::Decision::yields_slot.
      if (next->detached) EnterLimbo(held);
    } else if (next->stuck_state.cause == v1::Diagnosis::UNSTOPPABLE &&
               held.attempt->interrupted()) {
      // This is not reported, because a drain must not make the job fail.
      SetStuck(held, true);
    } else {
      held.diagnosing = true;
      context_.diagnosis_runner.Diagnose(
          held.attempt, next->stuck_state, process::Depth::kWithoutStacks,
          [this, lifetime = connection_.lifetime(), key,
           change = *next](v1::Diagnosis diagnosis) {
            if (!lifetime.expired())
              ReportStuck(key, change, std::move(diagnosis));
          });
    }
  }
}

// EnterLimbo raises the credit. For a stuck attempt it is not called before the
// STUCK report, so that the master learns of a hang before it fills the slot
// again.
void MasterSession::ReportStuck(const AttemptKey& key,
                                const Attempt::StuckChange& change,
                                v1::Diagnosis diagnosis) {
  HeldAttempt& held = attempts_.at(key);
  auto report = NewReport(key, v1::Report::STUCK);
  report->set_suspect(held.attempt->SuspectFor(diagnosis.hang_cause()));
  *report->mutable_diagnosis() = std::move(diagnosis);
  connection_.Add(std::move(report));
  held.diagnosing = false;
  SetStuck(held, true);
  if (!held.in_limbo) stuck_in_slots_.insert(key);
  if (change.detached) EnterLimbo(held);
  // The stacks of an attempt that will not stop have been taken already.
  held.lacks_stacks = !held.attempt->stopped_by_master();
  if (held.lacks_stacks) {
    context_.diagnosis_runner.FollowUp(
        held.attempt, change.stuck_state,
        [this, lifetime = connection_.lifetime(), key](v1::Diagnosis fuller) {
          if (!lifetime.expired()) ReportStacks(key, std::move(fuller));
        });
  }
  Update(key);
}

void MasterSession::ReportStacks(const AttemptKey& key,
                                 v1::Diagnosis diagnosis) {
  const auto found = attempts_.find(key);
  if (found == attempts_.end() ||
      !std::exchange(found->second.lacks_stacks, false))
    return;
  const auto has_stack = [](const auto& thread) {
    return !thread.stack().empty();
  };
  if (std::ranges::none_of(diagnosis.processes(), [&](const auto& process) {
        return std::ranges::any_of(process.threads(), has_stack);
      })) {
    return;
  }
  auto report = NewReport(key, v1::Report::DIAGNOSED);
  *report->mutable_diagnosis() = std::move(diagnosis);
  connection_.Add(std::move(report));
}

void MasterSession::ReportReturn(HeldAttempts::iterator found) {
  auto report = NewReport(found->first, v1::Report::RETURNED);
  const Attempt& attempt = *found->second.attempt;
  if (attempt.ended()) report->set_suspect(attempt.held_back_by());
  Forget(found);
  connection_.Add(std::move(report));
}

void MasterSession::FinishAttempt(HeldAttempts::iterator found) {
  Attempt& attempt = *found->second.attempt;
  const auto helper = attempt.helper();
  if (!attempt.interrupted()) {
    auto report = NewReport(found->first, v1::Report::ENDED);
    report->set_allocated_result(attempt.TakeResult().release());
    *report->mutable_result()->mutable_run_time() =
        ToProto(std::chrono::ceil<Duration>(attempt.run_time()));
    report->set_stopped(attempt.stopped_by_master());
    connection_.Add(std::move(report));
    // The helper keeps the result and the output until they are durable.
    if (helper != nullptr)
      connection_.WhenAcknowledged([helper] { helper->StopKeeping(); });
  } else {
    interrupted_.push_back(found->first);
    if (helper != nullptr) helper->StopKeeping();
  }
  lookahead_.RecordEnd(attempt.run_time());
  stuck_in_slots_.erase(found->first);
  Forget(found);
}

void MasterSession::SendOutput(pool::TimePoint now) {
  output_queries_.AnswerOverdue(now);
  while (!output_queue_.empty() && connection_.output_room() > 0) {
    const AttemptKey key = output_queue_.front();
    output_queue_.pop_front();
    HeldAttempt& held = attempts_.at(key);
    if (auto chunk = held.attempt->output()->Take(connection_.output_room())) {
      SetKey(key, *chunk);
      const v1::Output::Stream stream = chunk->stream();
      const int64_t end = chunk->offset() + std::ssize(chunk->data());
      connection_.Add(*std::move(chunk));
      connection_.WhenAcknowledged([attempt = held.attempt, stream, end] {
        attempt->output()->NoteStored(stream, end);
      });
    }
    held.awaits_credit = false;
    Update(key);
  }
}

}  // namespace drover::worker
