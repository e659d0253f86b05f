// The part of MasterSession that takes over the commands of an earlier process,
// and leaves its own to the next.

#include <algorithm>
#include <tuple>
#include <utility>

#include "server/log/log.h"
#include "server/worker/master_session.h"
#include "server/worker/message_keys.h"
#include "server/worker/saved_values.h"

namespace drover::worker {

void MasterSession::TakeOver(std::vector<TakenOver> commands) {
  const bool was_restart = std::ranges::any_of(commands, [](const auto& each) {
    return SavedIn(*each.command.helper, Saved::kHandedOver) != 0;
  });
  connection_.TakeOver(
      was_restart ? v1::Hello::AFTER_RESTART : v1::Hello::AFTER_CRASH,
      commands.front().command.lease, commands.front().note.replica_set());
  const auto assignment_context = NewAssignmentContext();
  for (auto& [note, command] : commands) {
    v1::Assignment assignment;
    std::ignore = assignment.ParseFromString(note.assignment());
    Allotment allotment{.memory_bytes = assignment.size().memory_bytes(),
                        .gpus = {note.gpus().begin(), note.gpus().end()}};
    context_.allotter.Reserve(allotment);
    const auto attempt =
        std::make_shared<Attempt>(assignment_context, std::move(assignment),
                                  std::move(allotment), std::move(command));
    HeldAttempt& held = Hold(attempt);
    const pool::Resumption resumption = attempt->ResumptionIn(note.slot());
    if (resumption.detached) {
      SetStuck(held, true);
      EnterLimbo(held);
    } else {
      // The earlier process may have gone before it could report this.
      connection_.Add(NewReport(attempt->key(), v1::Report::MOVING));
    }
    if (context_.pool.StartNow(attempt, resumption) !=
        pool::Admission::kAccepted) {
      attempt->Abandon();
      Forget(attempts_.find(attempt->key()));
    }
  }
  KeepSlotsIdle(usage_.idle_slots());
  Log(LogLevel::kInfo, "took over running commands",
      {{"master", name_}, {"commands", std::ssize(attempts_)}});
}

bool MasterSession::IsLeftRunning(const HeldAttempt& held) const {
  return hands_over_ && held.attempt->kept();
}

bool MasterSession::LeavesCommandsRunning() const {
  return std::ranges::any_of(attempts_, [this](const auto& entry) {
    return IsLeftRunning(entry.second);
  });
}

}  // namespace drover::worker
