#include "server/scheduler/job_table.h"

#include <algorithm>

namespace drover {

void ToChange(const Job& job, record::Change& change) {
  change.set_state(job.state);
  change.set_revision(job.revision);
  change.set_ticket(job.ticket);
  change.set_attempt(job.attempt);
  change.set_worker(job.worker.value());
  change.set_hold(job.hold);
  change.set_stop(job.stop);
  change.set_failures(job.failures);
  change.set_interruptions(job.interruptions);
  change.set_doubted(job.doubted);
  change.set_alerted(job.alerted);
  change.set_probe(job.probe);
  change.set_blocked(job.blocked);
  change.set_input_in_doubt(job.input_in_doubt);
  if (ToMicros(job.since) > change.time_us())
    change.set_due_us(ToMicros(job.since));
}

Job FromChange(const record::Change& change) {
  return {.since = FromMicros(std::max(change.time_us(), change.due_us())),
          .revision = change.revision(),
          .ticket = change.ticket(),
          .attempt = change.attempt(),
          .failures = change.failures(),
          .worker = WorkerId(change.worker()),
          .state = change.state(),
          .hold = change.hold(),
          .stop = change.stop(),
          .interruptions = static_cast<uint8_t>(change.interruptions()),
          .doubted = change.doubted(),
          .alerted = change.alerted(),
          .probe = change.probe(),
          .blocked = change.blocked(),
          .input_in_doubt = change.input_in_doubt()};
}

}  // namespace drover
