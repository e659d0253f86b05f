// Lets a master read the output of a running attempt from its spool.
#pragma once

#include <cstdint>
#include <map>

#include "drover/v1/worker_channel.pb.h"
#include "server/worker/attempt.h"
#include "server/worker/master_connection.h"

namespace drover::worker {

// Answers one master's output queries. A query that finds no new output may
// wait here until there is some. Used only on the dispatcher thread.
class OutputQueries {
 public:
  explicit OutputQueries(MasterConnection& connection)
      : connection_(connection) {}

  // Answers the query, now or later. `attempt` is null if the session does not
  // hold it. Otherwise it must stay alive until Forget is called for it.
  void Ask(const v1::Inspection& inspection, const Attempt* attempt);
  // Answers the attempt's waiting queries, if it has written more.
  void Update(const AttemptKey& key);
  // Answers the attempt's waiting queries by saying that it is no longer here.
  void Forget(const AttemptKey& key);

  void AnswerOverdue(pool::TimePoint now);
  pool::TimePoint next_deadline() const { return next_deadline_; }

 private:
  struct Query {
    uint64_t id = 0;
    uint64_t channel_number = 0;
    v1::OutputQuery asked;
    // Null if the session does not hold the attempt.
    const Attempt* attempt = nullptr;
    pool::TimePoint deadline;
  };

  // Sends the answer and returns true, unless `may_wait` is set and there is no
  // new output.
  bool Answer(const Query& query, bool may_wait);

  MasterConnection& connection_;
  std::multimap<AttemptKey, Query> waiting_;
  // No waiting query has an earlier deadline than this.
  pool::TimePoint next_deadline_ = pool::TimePoint::max();
};

}  // namespace drover::worker
