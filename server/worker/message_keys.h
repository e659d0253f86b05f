// Reads and writes the job id and the ticket that most channel messages have.
#pragma once

#include <memory>

#include "drover/v1/worker_channel.pb.h"
#include "server/worker/attempt.h"

namespace drover::worker {

template <typename Message>
AttemptKey KeyOf(const Message& message) {
  return {JobId(message.job_id()), message.ticket()};
}

template <typename Message>
void SetKey(const AttemptKey& key, Message& message) {
  message.set_job_id(key.first.value());
  message.set_ticket(key.second);
}

inline std::unique_ptr<v1::Report> NewReport(const AttemptKey& key,
                                             v1::Report::Kind kind) {
  auto report = std::make_unique<v1::Report>();
  SetKey(key, *report);
  report->set_kind(kind);
  return report;
}

}  // namespace drover::worker
