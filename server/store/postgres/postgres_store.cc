#include "server/store/postgres/postgres_store.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "server/store/postgres/connection_pool.h"
#include "server/store/postgres/encryption_migration.h"
#include "server/store/postgres/schema.h"
#include "server/store/postgres/write_statements.h"

namespace drover::postgres {
namespace {

constexpr char kHeadColumns[] =
    "store_id, epoch, last_job, last_change, horizon, bytes";

StoreHead HeadOf(const QueryResult& table) {
  return {static_cast<uint32_t>(table.Integer(0, 0)),
          Epoch(table.Integer(0, 1)), JobId(table.Integer(0, 2)),
          ChangeId(table.Integer(0, 3)), ChangeId(table.Integer(0, 4))};
}

// Reports the store as unhealthy when several commits have failed within a
// short time, even if it recovered after each. It is thread-safe.
class RecentFailures {
 public:
  void Add(absl::Status failure) {
    const MutexLock lock(mutex_);
    std::shift_left(expires_at_.begin(), expires_at_.end(), 1);
    expires_at_.back() = Instant::Now().steady + kWindow;
    last_ = std::move(failure);
  }

  absl::Status Health() const {
    const MutexLock lock(mutex_);
    if (Instant::Now().steady >= expires_at_.front()) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("commits keep failing: ", last_.message()));
  }

 private:
  static constexpr size_t kTooMany = 3;
  static constexpr std::chrono::seconds kWindow{30};

  mutable Mutex mutex_;
  // When each of the latest failures stops counting, oldest first.
  std::array<SteadyTime, kTooMany> expires_at_ DROVER_GUARDED_BY(mutex_) = {};
  absl::Status last_ DROVER_GUARDED_BY(mutex_);
};

// Queries of entries also compare substr(key, 1, 1024), because only that part
// of a key is indexed.
class PostgresSnapshot final : public Snapshot {
 public:
  // `connection` must be in the transaction in which `head` was read.
  PostgresSnapshot(ConnectionPool& pool, std::unique_ptr<Connection> connection,
                   const QueryResult& head)
      : pool_(pool),
        connection_(std::move(connection)),
        head_(HeadOf(head)),
        bytes_(head.Integer(0, 5)) {}

  ~PostgresSnapshot() override {
    Select("ROLLBACK", {}).IgnoreError();
    pool_.Return(std::move(connection_));
  }

  const StoreHead& head() const override { return head_; }
  absl::StatusOr<int64_t> Bytes() override { return bytes_; }

  absl::StatusOr<SpecRow> Specs(JobId job) override {
    DROVER_ASSIGN_OR_RETURN(
        const QueryResult found,
        Select("SELECT * FROM drover_specs WHERE first_job <= $1"
               " ORDER BY first_job DESC LIMIT 1",
               {job.value()}));
    if (found.size() == 0) return SpecRow();
    return SpecRow{JobId(found.Integer(0, 0)), JobId(found.Integer(0, 1)),
                   found.Bytes(0, 2)};
  }

  absl::StatusOr<std::string> Defaults(JobId first) override {
    return SelectBytes("SELECT spec FROM drover_defaults WHERE first_job = $1",
                       {first.value()});
  }

  absl::StatusOr<std::string> Page(PageId page) override {
    return SelectBytes("SELECT log FROM drover_pages WHERE page = $1",
                       {page.value()});
  }

  absl::StatusOr<std::vector<PageRow>> Pages(const PageQuery& query) override {
    // PostgreSQL plans the query with its parameters known, so it can use the
    // partial index of open pages.
    const std::string sql = absl::StrCat(
        "SELECT page, log FROM drover_pages"
        " WHERE ($2 = 1 AND open > 0 OR $3 <> 0 AND states & $3 <> 0) AND ",
        query.descending ? "page <= $1 AND page >= $5 ORDER BY page DESC"
                         : "page >= $1 AND page <= $5 ORDER BY page",
        " LIMIT $4");
    DROVER_ASSIGN_OR_RETURN(
        const QueryResult found,
        Select(sql,
               {query.from.value(), query.open ? 1 : 0, query.states,
                query.limit, query.last().value()},
               kLongLimit));
    std::vector<PageRow> rows(found.size());
    for (int i = 0; i < found.size(); ++i)
      rows[i] = {PageId(found.Integer(i, 0)), found.Bytes(i, 1)};
    return rows;
  }

  absl::StatusOr<ChangeRow> Events(ChangeId after) override {
    DROVER_ASSIGN_OR_RETURN(
        const QueryResult found,
        Select("SELECT * FROM drover_events WHERE last_change > $1"
               " ORDER BY last_change LIMIT 1",
               {after.value()}));
    if (found.size() == 0) return ChangeRow();
    return ChangeRow{ChangeId(found.Integer(0, 0)), found.Bytes(0, 1)};
  }

  absl::StatusOr<std::string> Details(ChangeId change) override {
    return SelectBytes("SELECT details FROM drover_details WHERE change = $1",
                       {change.value()});
  }

  absl::StatusOr<std::optional<RequestRow>> Request(
      const std::string& id) override {
    DROVER_ASSIGN_OR_RETURN(
        const QueryResult found,
        Select("SELECT * FROM drover_requests WHERE id = $1", {id}));
    if (found.size() == 0) return std::nullopt;
    const JobRange jobs{JobId(found.Integer(0, 0)), found.Integer(0, 1)};
    return RequestRow{id, jobs, FromMicros(found.Integer(0, 2)),
                      found.Bytes(0, 4)};
  }

  absl::StatusOr<std::string> Entry(EntryKind kind,
                                    const std::string& key) override {
    return SelectBytes(
        "SELECT value FROM drover_entries WHERE kind = $1"
        " AND substr(key, 1, 1024) = substr($2, 1, 1024) AND key = $2",
        {static_cast<int64_t>(kind), key});
  }

  absl::StatusOr<std::vector<EntryRow>> Entries(EntryKind kind,
                                                const std::string& from,
                                                const std::string& to,
                                                size_t limit) override {
    limit = std::min<size_t>(limit, std::numeric_limits<int>::max());
    DROVER_ASSIGN_OR_RETURN(
        const QueryResult found,
        Select(
            "SELECT key, value FROM drover_entries WHERE kind = $1"
            " AND substr(key, 1, 1024) >= substr($2, 1, 1024) AND key >= $2"
            " AND ($3 = '' OR substr(key, 1, 1024) <= substr($3, 1, 1024) "
            "AND key < $3)"
            " ORDER BY substr(key, 1, 1024), key LIMIT $4",
            {static_cast<int64_t>(kind), from, to, static_cast<int64_t>(limit)},
            kLongLimit));
    std::vector<EntryRow> rows(found.size());
    for (int i = 0; i < found.size(); ++i)
      rows[i] = {found.Bytes(i, 0), found.Bytes(i, 1)};
    return rows;
  }

  absl::StatusOr<std::vector<OutputChunk>> Output(
      const OutputKey& key, int64_t offset, size_t enough_bytes) override {
    // The query finds where to stop from the chunks' lengths, so it does not
    // read the data of the chunks that it leaves out.
    DROVER_ASSIGN_OR_RETURN(
        const QueryResult found,
        Select(
            "SELECT start, data, marks FROM (SELECT start, data, marks,"
            " sum(length(data)) OVER (ORDER BY start) AS total"
            " FROM drover_output"
            " WHERE job = $1 AND attempt = $2 AND stream = $3"
            " AND start + length(data) > $4"
            " AND start >= (SELECT coalesce(max(start), 0) FROM drover_output"
            " WHERE job = $1 AND attempt = $2 AND stream = $3 AND start <= $4)"
            " ) AS chunks WHERE total - length(data) < $5 ORDER BY start",
            {key.job.value(), int64_t{key.attempt}, int64_t{key.stream}, offset,
             static_cast<int64_t>(std::clamp<size_t>(
                 enough_bytes, 1, std::numeric_limits<int>::max()))},
            kLongLimit));
    std::vector<OutputChunk> chunks(found.size());
    for (int i = 0; i < found.size(); ++i)
      chunks[i] = {key, found.Integer(i, 0), found.Bytes(i, 1),
                   found.Bytes(i, 2)};
    return chunks;
  }

 private:
  absl::StatusOr<QueryResult> Select(std::string sql,
                                     std::vector<Parameter> parameters,
                                     std::chrono::seconds limit = kBriefLimit) {
    return pool_.Run({{std::move(sql), std::move(parameters)}}, limit,
                     connection_);
  }

  absl::StatusOr<std::string> SelectBytes(std::string sql,
                                          std::vector<Parameter> parameters) {
    DROVER_ASSIGN_OR_RETURN(const QueryResult found,
                            Select(std::move(sql), std::move(parameters)));
    return found.size() == 0 ? "" : found.Bytes(0, 0);
  }

  ConnectionPool& pool_;
  std::unique_ptr<Connection> connection_;
  const StoreHead head_;
  const int64_t bytes_;
};

class PostgresStore final : public Store {
 public:
  PostgresStore(Target target, const Election& election)
      : election_(election),
        secret_(election.secret()),
        connections_(std::move(target), election) {}

  absl::StatusOr<StoreHead> BeginEpoch() override {
    constexpr char kIsLeader[] =
        " EXISTS (SELECT FROM drover_leader WHERE secret = $1)";
    std::vector<Statement> statements = BeginWriting(kBriefLimit);
    // A frozen or disconnected client may still have a transaction of an
    // earlier epoch open. No timeout covers one that has stopped in the middle
    // of a pipeline, so its session is terminated.
    statements.push_back(
        {TerminateWritersSql("drover_head", kIsLeader), {secret_}});
    // If this replica is not the leader, the epoch becomes NULL, which fails.
    // The last column is a hash of the ids of this database and table.
    statements.push_back(
        {absl::StrCat("UPDATE drover_head SET epoch = CASE WHEN", kIsLeader,
                      " THEN epoch + 1 END RETURNING ", kHeadColumns,
                      ", (SELECT oid::bigint * 65599 FROM pg_database WHERE "
                      "datname = current_database()) + tableoid::bigint"),
         {secret_}});
    statements.push_back({"COMMIT"});
    DROVER_ASSIGN_OR_RETURN(const QueryResult head,
                            Transact(statements, kBriefLimit,
                                     /*retryable=*/true));
    if (head.size() != 1)
      return absl::DataLossError(
          "the database is damaged: its head is missing");
    head_ = HeadOf(head);
    durable_until_ = kAllDurable;
    // A copy of the tables has the same store id but belongs to another master,
    // so that hash is mixed in. The result must not be 0, which means no set.
    replica_set_ = std::max(
        1U, head_.store_id ^ static_cast<uint32_t>(head.Integer(0, 6)));
    return head_;
  }

  absl::Status Write(Rows rows) override {
    absl::Status status = Transact(WriteStatements(rows, head_.horizon),
                                   kLongLimit, /*retryable=*/false)
                              .status();
    if (status.ok()) {
      head_ = rows.head;
    } else {
      // A write that was ABORTED has certainly written nothing.
      if (!absl::IsAborted(status)) durable_until_ = head_.last_change.value();
      failures_.Add(status);
    }
    return status;
  }

  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    std::vector<Statement> statements = BeginReading(kLongLimit);
    statements.push_back(
        {absl::StrCat("SELECT ", kHeadColumns, " FROM drover_head")});
    std::unique_ptr<Connection> connection;
    DROVER_ASSIGN_OR_RETURN(const QueryResult head,
                            connections_.Begin(statements, kBriefLimit,
                                               /*retryable=*/true, connection));
    if (HeadOf(head).last_change.value() > durable_until_)
      return absl::UnavailableError(
          "the last commit is not known to be durable");
    return std::make_unique<PostgresSnapshot>(connections_,
                                              std::move(connection), head);
  }

  absl::StatusOr<std::shared_ptr<Backup>> BeginBackup() override {
    return absl::FailedPreconditionError(
        "the server keeps its jobs in PostgreSQL; back them up with pg_dump");
  }

  absl::Status CheckLeading() const override {
    return election_.CheckLeading();
  }
  absl::Status Health() const override { return failures_.Health(); }
  uint32_t replica_set() const override { return replica_set_; }

 private:
  static constexpr int64_t kAllDurable = std::numeric_limits<int64_t>::max();

  absl::StatusOr<QueryResult> Transact(const std::vector<Statement>& statements,
                                       std::chrono::seconds limit,
                                       bool retryable) {
    std::unique_ptr<Connection> connection;
    absl::StatusOr<QueryResult> answer =
        connections_.Begin(statements, limit, retryable, connection);
    connections_.Return(std::move(connection));
    return answer;
  }

  const Election& election_;
  const std::string secret_;
  ConnectionPool connections_;
  RecentFailures failures_;
  // From a failed Write until the next BeginEpoch, this is the last change that
  // is known to be durable. The failed write may be visible to readers although
  // it has not reached the standby.
  std::atomic<int64_t> durable_until_ = kAllDurable;
  // The head as of the last successful BeginEpoch or Write.
  StoreHead head_;
  uint32_t replica_set_ = 0;
};

}  // namespace

absl::Status Prepare(const Target& target, const Keyring& keys) {
  DROVER_ASSIGN_OR_RETURN(const auto connection, Connection::Open(target));
  return Migrate(*connection, Migrations(), [&](int64_t version) {
    return version == kUnencryptedVersion
               ? EncryptEnvironments(*connection, keys)
               : absl::OkStatus();
  });
}

std::unique_ptr<Store> MakeStore(Target target, const Election& election) {
  return std::make_unique<PostgresStore>(std::move(target), election);
}

}  // namespace drover::postgres
