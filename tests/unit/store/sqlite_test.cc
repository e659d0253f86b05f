// What is particular to the SQLite store.

#include <sqlite3.h>

#include <fstream>
#include <iterator>

#include "server/store/row_checksum.h"
#include "server/store/sqlite_schema.h"
#include "server/store/sqlite_store.h"
#include "tests/unit/store/store_fixture.h"

namespace drover {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// While it lives, SQLite's real file system has the syncs of its logs counted.
class SyncCounter {
 public:
  SyncCounter() {
    real = sqlite3_vfs_find(nullptr);
    counting_ = *real;
    counting_.zName = "counting";
    counting_.xOpen = Open;
    sqlite3_vfs_register(&counting_, /*makeDflt=*/1);
  }
  ~SyncCounter() {
    sqlite3_vfs_unregister(&counting_);
    sqlite3_vfs_register(real, /*makeDflt=*/1);
  }

  static inline int log_syncs = 0;

 private:
  static int Open(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file,
                  int flags, int* out_flags) {
    const int code = real->xOpen(real, name, file, flags, out_flags);
    if (code != SQLITE_OK || (flags & SQLITE_OPEN_WAL) == 0) return code;
    static const auto kSync = file->pMethods->xSync;
    static sqlite3_io_methods methods = *file->pMethods;
    methods.xSync = [](sqlite3_file* log, int how) {
      ++log_syncs;
      return kSync(log, how);
    };
    file->pMethods = &methods;
    return code;
  }

  static inline sqlite3_vfs* real = nullptr;
  sqlite3_vfs counting_{};
};

class Sqlite : public StoreTest {
 protected:
  void Open() { Lead(Must(OpenSqliteStore(file_, Keyring()))); }
  std::unique_ptr<SqliteConnection> Connect() {
    return Must(SqliteConnection::Open(file_));
  }

  std::string Contents() {
    std::ifstream in(file_, std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
  }

  void ExpectRefusal(absl::StatusCode code, const std::string& words) {
    const std::string before = Contents();
    const absl::Status status = OpenSqliteStore(file_, Keyring()).status();
    EXPECT_EQ(status.code(), code) << status;
    EXPECT_THAT(status.ToString(), HasSubstr(words));
    EXPECT_THAT(status.ToString(), HasSubstr("drover.db"));
    EXPECT_TRUE(Contents() == before) << "the file was changed";
  }
};

TEST_F(Sqlite, ReopeningFindsEverything) {
  Open();
  Accept(3);
  Record(JobId(2), v1::Job::COMPLETED);
  Write();
  const Head before = head_;
  store_.reset();
  Open();
  EXPECT_EQ(head_.store_id, before.store_id);
  EXPECT_EQ(head_.epoch, before.epoch + 1);
  EXPECT_EQ(head_.last_job, JobId(3));
  EXPECT_EQ(head_.last_change, ChangeId(4));
  EXPECT_THAT(OpenJobs(), ElementsAre(1, 3));
}

TEST_F(Sqlite, SpaceOfRemovedJobsIsReused) {
  std::vector<uintmax_t> sizes;
  for (int week = 0; week < 4; ++week) {
    Open();
    Sweep();
    RunJobs(300, 5000);
    now_ += std::chrono::days(7);
    store_.reset();
    sizes.push_back(std::filesystem::file_size(file_));
  }
  EXPECT_LT(sizes.back(), sizes.front() * 11 / 10);
}

TEST_F(Sqlite, EveryWriteSyncsTheLog) {
  const SyncCounter counter;
  for (int life = 0; life < 2; ++life) {
    Open();
    for (int i = 0; i < 3; ++i) {
      const int before = SyncCounter::log_syncs;
      Accept(1);
      Write();
      EXPECT_GT(SyncCounter::log_syncs, before);
    }
    EXPECT_EQ(Must(Connect()->QueryBytes("PRAGMA journal_mode")), "wal");
    store_.reset();
  }
}

TEST_F(Sqlite, SnapshotIsUnmovedByAnotherLeadersWrites) {
  Open();
  const auto other = Must(OpenSqliteStore(file_, Keyring()));
  JobReader early = Read();
  const Head head = Must(other->Lead());
  Must(other->Write({.head = head, .pages = {{PageId(1), "log"}}}));
  EXPECT_EQ(Must(early.snapshot().Page(PageId(1))), "");
  EXPECT_TRUE(absl::IsAborted(store_->Write({.head = head_})));
}

TEST_F(Sqlite, WriteThatFailsHalfWayLeavesNothing) {
  Open();
  EXPECT_FALSE(store_
                   ->Write({.head = head_,
                            .pages = {{PageId(1), "log"}},
                            .events = {{ChangeId(1), "a"}, {ChangeId(1), "b"}}})
                   .ok());
  EXPECT_EQ(Must(Read().snapshot().Page(PageId(1))), "");
  Accept(1);
  Write();
  EXPECT_THAT(OpenJobs(), ElementsAre(1));
}

TEST_F(Sqlite, MigrationsRunOnceInOrderAndAllOrNothing) {
  constexpr std::array kScripts = {
      "CREATE TABLE t (n); INSERT INTO t VALUES (1)", "UPDATE t SET n = n + 1",
      "UPDATE t SET n = n * 10", "NONSENSE"};
  const auto db = Connect();
  const auto migrate = [&](size_t count) {
    return Migrate(*db, std::span(kScripts).first(count));
  };
  Must(migrate(1));
  EXPECT_FALSE(migrate(4).ok());
  EXPECT_EQ(Must(db->QueryInteger("PRAGMA user_version")), 1);
  Must(migrate(3));
  Must(migrate(3));
  EXPECT_EQ(Must(db->QueryInteger("SELECT n FROM t")), 20);
}

TEST_F(Sqlite, NewerFileIsRefusedUntouched) {
  Open();
  store_.reset();
  Must(Connect()->RunScript("PRAGMA user_version = 999"));
  ExpectRefusal(absl::StatusCode::kFailedPrecondition, "schema version 999");
}

TEST_F(Sqlite, NewerFileLeftByACrashIsRefusedUntouched) {
  Open();
  store_.reset();
  auto db = Connect();
  sqlite3_db_config(db->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  Must(db->RunScript("PRAGMA user_version = 999"));
  db.reset();
  ExpectRefusal(absl::StatusCode::kFailedPrecondition, "schema version 999");
}

TEST_F(Sqlite, ForeignFileIsRefusedUntouched) {
  Must(Connect()->RunScript("CREATE TABLE recipes (name)"));
  ExpectRefusal(absl::StatusCode::kFailedPrecondition, "not a Drover database");
  std::ofstream(file_) << std::string(5000, 'x');
  ExpectRefusal(absl::StatusCode::kDataLoss, "not a database");
}

TEST_F(Sqlite, FileCutShortIsRefusedUntouched) {
  Open();
  Accept(5000);
  Write();
  store_.reset();
  std::filesystem::resize_file(file_, std::filesystem::file_size(file_) / 2);
  ExpectRefusal(absl::StatusCode::kDataLoss, "malformed");
}

TEST_F(Sqlite, FileWithoutItsHeadIsRefusedUntouched) {
  Open();
  store_.reset();
  Must(Connect()->RunScript("DELETE FROM head"));
  ExpectRefusal(absl::StatusCode::kDataLoss, "damaged");
}

TEST_F(Sqlite, DamagedRowIsDataLoss) {
  Open();
  Accept(1);
  Write();
  Must(Connect()->RunScript("UPDATE pages SET log = substr(log, 1, 5)"));
  EXPECT_TRUE(absl::IsDataLoss(Read().DescribeJob(JobId(1)).status()));
}

TEST_F(Sqlite, GarbledSpecIsNeverHandedOut) {
  Open();
  Accept(1);
  Write();
  Must(Connect()->RunScript(
      "UPDATE specs SET specs = CAST(replace(specs, '1', '2') AS BLOB)"));
  EXPECT_TRUE(absl::IsDataLoss(Read().SpecOf(JobId(1)).status()));
}

// The stored format: the values are zlib.crc32's, in Python.
TEST(RowChecksum, IsTheCrcOfTheNumbersBesideThatOfTheBytes) {
  RowChecksum first;
  first.Add(7);
  first.Add("1234");
  RowChecksum whole(first.value());
  whole.Add("");
  whole.Add(1);
  whole.Add("56789");
  EXPECT_EQ(static_cast<uint64_t>(whole.value()), 0xa988dff7'cbf43926);
}

TEST_F(Sqlite, EveryKindOfWriteLeavesAStoreThatOpens) {
  Open();
  Accept(100, "first");
  RunJobs(100, 100);
  now_ += std::chrono::days(8);
  Sweep();
  const JobId job = Accept(1, "second");
  commit_.pauses = {{"third", true}};
  for (int64_t i = 0; i < 18; ++i) {
    constexpr int64_t kBytes = 1'000'000;
    commit_.output.push_back({{job, 1}, i * kBytes, std::string(kBytes, 'o')});
  }
  Write();
  store_.reset();
  Open();
  EXPECT_EQ(head_.last_job, job);
}

TEST_F(Sqlite, AnyChangeToARowOrATableIsRefusedUntouched) {
  Open();
  Accept(1, "request");
  commit_.pauses = {{"third", true}};
  RunJobs(1, 10);
  store_.reset();
  const std::string sound = Contents();
  for (const char* change :
       {"UPDATE head SET last_job = 1", "UPDATE specs SET defaults = 0",
        "UPDATE defaults SET spec = x''", "UPDATE pages SET open = 0",
        "UPDATE events SET log = x'00'", "UPDATE details SET change = 99",
        "UPDATE requests SET count = 2", "UPDATE entries SET key = 'third'",
        "UPDATE output SET start = 1", "DROP INDEX open_pages",
        "ALTER TABLE output RENAME start TO stark",
        "PRAGMA user_version = 0"}) {
    SCOPED_TRACE(change);
    Must(Connect()->RunScript(change));
    ExpectRefusal(absl::StatusCode::kDataLoss, "damaged");
    std::ofstream(file_, std::ios::binary) << sound;
  }
  Open();
}

TEST_F(Sqlite, BackupIsOfOneCommitHoweverMuchFollows) {
  Open();
  Accept(3);
  Write();
  const Head before = head_;
  std::shared_ptr<Backup> backup = Must(store_->BeginBackup());
  EXPECT_TRUE(absl::IsAborted(store_->BeginBackup().status()));
  // Enough for the log to be folded in twice, were it not for the backup.
  for (int i = 0; i < 4; ++i) RunJobs(10, 1'000'000);
  Must(backup->Check());
  std::string copy;
  while (std::ssize(copy) < backup->bytes()) copy += Must(backup->NextPiece());
  EXPECT_EQ(Must(backup->NextPiece()), "");
  backup.reset();
  store_.reset();

  std::ofstream(file_, std::ios::binary) << copy;
  Open();
  EXPECT_THAT(OpenJobs(), ElementsAre(1, 2, 3));
  EXPECT_EQ(head_.last_change, before.last_change);
  EXPECT_NE(head_.store_id, before.store_id);
  EXPECT_EQ(head_.last_job, JobId(1'000'000'043));
}

TEST_F(Sqlite, AbandonedBackupEndsAndMakesWayForAnother) {
  Open();
  const auto backup = Must(store_->BeginBackup());
  backup->Abandon();
  EXPECT_TRUE(absl::IsAborted(backup->NextPiece().status()));
  Accept(1);
  Write();
  EXPECT_EQ(Must(store_->BeginBackup())->last_job(), JobId(1));
}

}  // namespace
}  // namespace drover
