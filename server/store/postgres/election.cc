#include "server/store/postgres/election.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "client/base/sleep.h"
#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/model/random.h"
#include "server/store/postgres/schema.h"

namespace drover::postgres {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr auto kRenewEvery = 500ms;
constexpr auto kAnswerWithin = 2s;
constexpr auto kResignWithin = 1s;
// How long the leader relies on a term, counted from before it sent the
// request. The rest of the term is a margin for the database's clock being set
// forward.
constexpr auto kCertainFor = Election::kTerm - 500ms;
constexpr size_t kSecretBytes = 32;

auto CancelledBy(const std::stop_token& stop) {
  return [&stop] {
    return stop.stop_requested()
               ? absl::CancelledError("the replica is stopping")
               : absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<QueryResult> Election::RunTransaction(
    Statement statement, bool writes, Connection::CancelCheck check_cancelled) {
  if (connection_ == nullptr || connection_->WasClosed()) {
    connection_.reset();
    DROVER_ASSIGN_OR_RETURN(connection_,
                            Connection::Open(target_, check_cancelled));
  }
  std::vector<Statement> statements =
      writes ? BeginWriting(kAnswerWithin) : BeginReading(kAnswerWithin);
  statements.push_back(std::move(statement));
  statements.push_back({"COMMIT"});
  absl::StatusOr<QueryResult> answer =
      connection_->Run(statements, kAnswerWithin, check_cancelled);
  if (!answer.ok()) connection_.reset();
  return answer;
}

absl::StatusOr<Leader> Election::CurrentLeader(const std::stop_token& stop) {
  DROVER_ASSIGN_OR_RETURN(
      const QueryResult row,
      RunTransaction({"SELECT address, secret, key_id FROM drover_leader "
                      "WHERE term_end > clock_timestamp()"},
                     /*writes=*/false, CancelledBy(stop)));
  // A row with this replica's own secret does not count. It is from a term that
  // this replica has given up, or won without receiving the answer.
  if (row.size() > 0 && row.Bytes(0, 1) != secret_) {
    return Leader{row.Bytes(0, 0), row.Bytes(0, 1),
                  KeyId(static_cast<uint64_t>(row.Integer(0, 2)))};
  }
  return Leader();
}

absl::StatusOr<Leader> Election::TryToLead(const std::string& address,
                                           KeyId key,
                                           const std::stop_token& stop) {
  // Ends the session of any replica that has frozen while it held the lock on
  // the leader's row, as that would block every other replica.
  DROVER_RETURN_IF_ERROR(
      RunTransaction({TerminateWritersSql(
                         "drover_leader",
                         "xact_start < clock_timestamp() - interval '3 s'")},
                     /*writes=*/false, CancelledBy(stop))
          .status());
  const std::string previous_secret =
      std::exchange(secret_, RandomHex(kSecretBytes));
  const TimePoint asked = steady_clock::now();
  DROVER_ASSIGN_OR_RETURN(
      const QueryResult won,
      RunTransaction(
          {"UPDATE drover_leader SET secret = $1, address = $2, key_id = $5,"
           " term_end = clock_timestamp() + $3 * interval '1 s'"
           " WHERE term_end <= clock_timestamp() OR secret = $4"
           " RETURNING secret",
           {secret_, address, kTerm.count(), previous_secret,
            static_cast<int64_t>(key.value())}},
          /*writes=*/true, CancelledBy(stop)));
  if (won.size() == 0) return Leader();
  {
    const MutexLock lock(mutex_);
    certain_until_ = asked + kCertainFor;
    ends_by_ = TimePoint::max();
  }
  try {
    renewer_ = std::jthread(
        [this](const std::stop_token& resigned) { KeepRenewing(resigned); });
  } catch (const std::system_error& error) {
    Resign();
    return absl::ErrnoToStatus(error.code().value(), "cannot start a thread");
  }
  return Leader{address, secret_, key, /*is_self=*/true};
}

void Election::KeepRenewing(const std::stop_token& stop) {
  while (SleepUntil(steady_clock::now() + kRenewEvery, stop)) {
    const TimePoint asked = steady_clock::now();
    if (!CheckLeading().ok()) return;
    const absl::StatusOr<QueryResult> renewed = RunTransaction(
        {"UPDATE drover_leader"
         " SET term_end = clock_timestamp() + $2 * interval '1 s'"
         " WHERE secret = $1 RETURNING secret",
         {secret_, kTerm.count()}},
        /*writes=*/true, [this] { return CheckLeading(); });
    if (!renewed.ok() && !stop.stop_requested()) {
      Log(LogLevel::kWarn, "cannot renew the lead",
          {{"why", std::string(renewed.status().message())}});
    }
    const MutexLock lock(mutex_);
    // A late answer does not revive a term that has lapsed. An answer with no
    // row means that another replica has taken over.
    if (renewed.ok() && steady_clock::now() < certain_until_)
      certain_until_ = renewed->size() > 0 ? asked + kCertainFor : TimePoint();
  }
}

void Election::Resign() {
  if (!renewer_.joinable()) return;
  renewer_.request_stop();
  EndTermWithin(0ms);
  renewer_ = {};
  // If this fails, the term expires by itself. The secret is cleared so that a
  // renewal that is still in flight has no effect.
  RunTransaction({"UPDATE drover_leader SET term_end = '-infinity', secret = ''"
                  " WHERE secret = $1",
                  {secret_}},
                 /*writes=*/true, TimeLimit(kResignWithin))
      .IgnoreError();
}

void Election::EndTermWithin(std::chrono::milliseconds limit) {
  const MutexLock lock(mutex_);
  ends_by_ = std::min(ends_by_, steady_clock::now() + limit);
}

absl::Status Election::CheckLeading() const {
  const MutexLock lock(mutex_);
  if (steady_clock::now() < std::min(certain_until_, ends_by_))
    return absl::OkStatus();
  return absl::UnavailableError("this replica has lost the lead");
}

}  // namespace drover::postgres
