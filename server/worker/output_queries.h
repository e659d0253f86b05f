#pragma once

#include <cstdint>
#include <map>

#include "drover/v1/worker_channel.pb.h"
#include "server/worker/attempt.h"
#include "server/worker/master_connection.h"

namespace drover::worker {

// Answers one master's questions about the output of running attempts, and
// holds those that may wait until there is some. For the dispatcher's thread
// alone.
class OutputQueries {
 public:
  explicit OutputQueries(MasterConnection& connection)
      : connection_(connection) {}

  // `attempt` is null if it is not held here. It must live until it is
  // forgotten.
  void Ask(const v1::Inspection& inspection, const Attempt* attempt);
  // For an attempt that may have written more.
  void Update(const AttemptKey& key);
  // Answers that the attempt is no longer here.
  void Forget(const AttemptKey& key);

  void AnswerOverdue(pool::TimePoint now);
  pool::TimePoint next_deadline() const { return next_deadline_; }

 private:
  struct Query {
    uint64_t id = 0;
    uint64_t channel_number = 0;
    v1::OutputQuery asked;
    // Null if the attempt is not here.
    const Attempt* attempt = nullptr;
    pool::TimePoint deadline;
  };

  // False if it may wait, and must.
  bool Answer(const Query& query, bool may_wait);

  MasterConnection& connection_;
  std::multimap<AttemptKey, Query> waiting_;
  // No later than that of any query.
  pool::TimePoint next_deadline_ = pool::TimePoint::max();
};

}  // namespace drover::worker
