#include "server/master/core/event_logger.h"

#include "server/log/log.h"

namespace drover {

void LogCommit(const Commit& commit) {
  for (const record::Worker& worker : commit.workers) {
    Log(LogLevel::kInfo, worker.gone() ? "worker left" : "worker joined",
        {{"worker", worker.name()}});
  }
  for (const auto& [queue, paused] : commit.pauses) {
    Log(LogLevel::kInfo, paused ? "queue paused" : "queue resumed",
        {{"queue", queue}});
  }
  const bool debug = IsLogged(LogLevel::kDebug);
  for (const record::Change& change : commit.changes) {
    if (change.has_resource()) {
      const v1::ResourceEvent& event = change.resource();
      Log(event.quarantined() ? LogLevel::kWarn : LogLevel::kInfo,
          event.quarantined() ? "resource quarantined" : "quarantine lifted",
          {{"resource", event.name()}, {"why", event.message()}});
    } else if (change.has_diagnosis()) {
      Log(LogLevel::kWarn, "job stuck",
          {{"job", change.job_id()},
           {"attempt", change.attempt()},
           {"why", change.diagnosis().summary()}});
    } else if (debug && !change.hidden()) {
      Log(LogLevel::kDebug, "job changed",
          {{"job", change.job_id()},
           {"attempt", change.attempt()},
           {"state", v1::Job::State_Name(change.state())}});
    }
  }
}

}  // namespace drover
