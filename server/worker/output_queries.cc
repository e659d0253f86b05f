#include "server/worker/output_queries.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

namespace drover::worker {

void OutputQueries::Ask(const v1::Inspection& inspection,
                        const Attempt* attempt) {
  const std::chrono::milliseconds wait(inspection.read_output().wait_ms());
  Query query{inspection.id(), connection_.channel_number(),
              inspection.read_output(), attempt,
              std::chrono::steady_clock::now() + wait};
  if (Answer(query, /*may_wait=*/wait.count() > 0)) return;
  next_deadline_ = std::min(next_deadline_, query.deadline);
  waiting_.emplace(attempt->key(), std::move(query));
}

bool OutputQueries::Answer(const Query& query, bool may_wait) {
  v1::Finding finding;
  finding.set_id(query.id);
  if (query.attempt != nullptr) {
    // A handler has no spool, and never writes output.
    OutputSpool* spool = query.attempt->output();
    std::optional<v1::OutputAnswer> answer;
    if (spool != nullptr) answer = spool->Read(query.asked, may_wait);
    if (!answer && may_wait) return false;
    *finding.mutable_output() = std::move(answer).value_or(v1::OutputAnswer());
  }
  connection_.Add(std::move(finding), query.channel_number);
  return true;
}

void OutputQueries::Update(const AttemptKey& key) {
  for (auto [next, end] = waiting_.equal_range(key); next != end;) {
    next = Answer(next->second, /*may_wait=*/true) ? waiting_.erase(next)
                                                   : std::next(next);
  }
}

void OutputQueries::Forget(const AttemptKey& key) {
  while (auto entry = waiting_.extract(key)) {
    entry.mapped().attempt = nullptr;
    Answer(entry.mapped(), /*may_wait=*/false);
  }
}

void OutputQueries::AnswerOverdue(pool::TimePoint now) {
  if (now < next_deadline_) return;
  next_deadline_ = pool::TimePoint::max();
  std::erase_if(waiting_, [&](const auto& entry) {
    const Query& query = entry.second;
    if (query.deadline <= now) return Answer(query, /*may_wait=*/false);
    next_deadline_ = std::min(next_deadline_, query.deadline);
    return false;
  });
}

}  // namespace drover::worker
