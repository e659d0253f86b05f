// Tests what only the SQLite store has: syncs, damage, scrubbing and backups.

#include <sqlite3.h>

#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

#include "client/base/limits.h"
#include "server/store/sqlite/row_checksum.h"
#include "server/store/sqlite/schema.h"
#include "server/store/sqlite/scrubber.h"
#include "tests/unit/store/store_fixture.h"

namespace drover {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Wraps SQLite's default VFS for its lifetime, to count syncs and reads and to
// make syncs fail.
class WatchedDisk {
 public:
  WatchedDisk() {
    real_vfs = sqlite3_vfs_find(nullptr);
    watching_ = *real_vfs;
    watching_.zName = "watching";
    watching_.xOpen = Open;
    sqlite3_vfs_register(&watching_, /*makeDflt=*/1);
  }
  ~WatchedDisk() {
    sqlite3_vfs_unregister(&watching_);
    sqlite3_vfs_register(real_vfs, /*makeDflt=*/1);
    unsynced.clear();
  }

  static inline int log_syncs = 0;
  static inline int64_t bytes_read = 0;
  // If set, a sync of the database fails and drops the unsynced writes, as it
  // does on Linux.
  static inline bool fails_syncs = false;
  // The bytes that each unsynced write has replaced, by offset.
  static inline std::map<int64_t, std::string> unsynced;

 private:
  static int Open(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file,
                  int flags, int* out_flags) {
    const int code = real_vfs->xOpen(real_vfs, name, file, flags, out_flags);
    if (code != SQLITE_OK) return code;
    if ((flags & SQLITE_OPEN_WAL) != 0) WatchLog(file);
    if ((flags & SQLITE_OPEN_MAIN_DB) != 0) WatchDatabase(file);
    return code;
  }

  static void WatchLog(sqlite3_file* file) {
    static const sqlite3_io_methods kReal = *file->pMethods;
    static sqlite3_io_methods methods = kReal;
    methods.xSync = [](sqlite3_file* log, int how) {
      ++log_syncs;
      return kReal.xSync(log, how);
    };
    file->pMethods = &methods;
  }

  static void WatchDatabase(sqlite3_file* file) {
    static const sqlite3_io_methods kReal = *file->pMethods;
    static sqlite3_io_methods methods = kReal;
    methods.xRead = [](sqlite3_file* db, void* data, int size,
                       sqlite3_int64 offset) {
      bytes_read += size;
      return kReal.xRead(db, data, size, offset);
    };
    methods.xWrite = [](sqlite3_file* db, const void* data, int size,
                        sqlite3_int64 offset) {
      const auto [old, is_first] = unsynced.try_emplace(offset, size, '\0');
      if (is_first) kReal.xRead(db, old->second.data(), size, offset);
      return kReal.xWrite(db, data, size, offset);
    };
    methods.xSync = [](sqlite3_file* db, int how) {
      const auto replaced = std::exchange(unsynced, {});
      if (!fails_syncs) return kReal.xSync(db, how);
      for (const auto& [offset, old] : replaced)
        kReal.xWrite(db, old.data(), static_cast<int>(old.size()), offset);
      return SQLITE_IOERR_FSYNC;
    };
    file->pMethods = &methods;
  }

  static inline sqlite3_vfs* real_vfs = nullptr;
  sqlite3_vfs watching_{};
};

class Sqlite : public StoreTest {
 protected:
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

class WatchedSqlite : public Sqlite {
  WatchedDisk disk_;
};

TEST_F(Sqlite, ReopeningFindsEverything) {
  OpenSqlite();
  Accept(3);
  Record(JobId(2), v1::Job::COMPLETED);
  Write();
  const StoreHead before = head_;
  OpenSqlite();
  EXPECT_EQ(head_.store_id, before.store_id);
  EXPECT_EQ(head_.epoch, before.epoch + 1);
  EXPECT_EQ(head_.last_job, JobId(3));
  EXPECT_EQ(head_.last_change, ChangeId(4));
  EXPECT_THAT(OpenJobs(), ElementsAre(1, 3));
}

TEST_F(Sqlite, SpaceOfRemovedJobsIsReused) {
  std::vector<uintmax_t> sizes;
  for (int week = 0; week < 4; ++week) {
    OpenSqlite();
    Sweep();
    RunJobs(300, 5000);
    now_ += std::chrono::days(7);
    store_.reset();
    sizes.push_back(std::filesystem::file_size(file_));
  }
  EXPECT_LT(sizes.back(), sizes.front() * 11 / 10);
}

TEST_F(WatchedSqlite, EveryWriteSyncsTheLog) {
  for (int life = 0; life < 2; ++life) {
    OpenSqlite();
    for (int i = 0; i < 3; ++i) {
      const int before = WatchedDisk::log_syncs;
      Accept(1);
      Write();
      EXPECT_GT(WatchedDisk::log_syncs, before);
    }
    EXPECT_EQ(Must(Connect()->QueryBytes("PRAGMA journal_mode")), "wal");
    store_.reset();
  }
}

TEST_F(Sqlite, SnapshotIsUnmovedByAnotherLeadersWrites) {
  OpenSqlite();
  const auto other = Must(OpenSqliteStore(file_, Keyring()));
  JobReader early = Read();
  const StoreHead head = Must(other->BeginEpoch());
  Must(other->Write({.head = head, .pages = {{PageId(1), "log"}}}));
  EXPECT_EQ(Must(early.snapshot().Page(PageId(1))), "");
  EXPECT_TRUE(absl::IsAborted(store_->Write({.head = head_})));
}

TEST_F(Sqlite, WriteThatFailsHalfWayLeavesNothing) {
  OpenSqlite();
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
  OpenSqlite();
  store_.reset();
  Must(Connect()->RunScript("PRAGMA user_version = 999"));
  ExpectRefusal(absl::StatusCode::kFailedPrecondition, "schema version 999");
}

TEST_F(Sqlite, NewerFileLeftByACrashIsRefusedUntouched) {
  OpenSqlite();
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
  OpenSqlite();
  Accept(5000);
  Write();
  store_.reset();
  std::filesystem::resize_file(file_, std::filesystem::file_size(file_) / 2);
  ExpectRefusal(absl::StatusCode::kDataLoss, "malformed");
}

TEST_F(Sqlite, FileWithoutItsHeadIsRefusedUntouched) {
  OpenSqlite();
  store_.reset();
  Must(Connect()->RunScript("DELETE FROM head"));
  ExpectRefusal(absl::StatusCode::kDataLoss, "damaged");
}

TEST_F(Sqlite, DamagedRowIsDataLoss) {
  OpenSqlite();
  Accept(1);
  Write();
  Must(Connect()->RunScript("UPDATE pages SET log = substr(log, 1, 5)"));
  EXPECT_TRUE(absl::IsDataLoss(Read().DescribeJob(JobId(1)).status()));
}

TEST_F(Sqlite, GarbledSpecIsNeverHandedOut) {
  OpenSqlite();
  Accept(1);
  Write();
  Must(Connect()->RunScript(
      "UPDATE specs SET specs = CAST(replace(specs, '1', '2') AS BLOB)"));
  EXPECT_TRUE(absl::IsDataLoss(Read().SpecOf(JobId(1)).status()));
}

// Pins the stored format. The expected values come from Python's zlib.crc32.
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
  OpenSqlite();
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
  OpenSqlite();
  EXPECT_EQ(head_.last_job, job);
}

TEST_F(Sqlite, AnyChangeToTheHeadOrToATableIsRefusedUntouched) {
  OpenSqlite();
  store_.reset();
  const std::string sound = Contents();
  for (const char* change :
       {"UPDATE head SET last_job = 1", "DROP INDEX open_pages",
        "ALTER TABLE output RENAME start TO stark",
        "PRAGMA user_version = 0"}) {
    SCOPED_TRACE(change);
    Must(Connect()->RunScript(change));
    ExpectRefusal(absl::StatusCode::kDataLoss, "damaged");
    std::ofstream(file_, std::ios::binary) << sound;
  }
  OpenSqlite();
}

TEST_F(Sqlite, AnyChangeToARowIsFoundInTheBackgroundByABackupAndAtARestore) {
  OpenSqlite();
  Accept(1, "request");
  commit_.pauses = {{"third", true}};
  RunJobs(1, 10);
  Maintain();
  EXPECT_EQ(store_->Health(), absl::OkStatus());
  store_.reset();
  const std::string sound = Contents();
  const auto mark = file_.native() + "-mark";
  for (const char* change :
       {"UPDATE specs SET defaults = 0", "UPDATE defaults SET spec = x''",
        "UPDATE pages SET open = 0", "UPDATE events SET log = x'00'",
        "UPDATE details SET change = 99", "UPDATE requests SET count = 2",
        "UPDATE entries SET key = 'third'", "UPDATE output SET start = 1"}) {
    SCOPED_TRACE(change);
    Must(Connect()->RunScript(change));
    store_ = Must(OpenSqliteStore(file_, Keyring()));
    Maintain();
    EXPECT_TRUE(absl::IsDataLoss(store_->Health()));
    EXPECT_TRUE(absl::IsDataLoss(Must(store_->BeginBackup())->Check()));
    store_.reset();
    std::filesystem::rename(mark, mark + ".aside");
    ExpectRefusal(absl::StatusCode::kDataLoss, "damaged");
    std::filesystem::rename(mark + ".aside", mark);
    std::ofstream(file_, std::ios::binary) << sound;
  }
}

TEST_F(Sqlite, ScrubFindsARowThatItsIndexLacks) {
  OpenSqlite();
  Accept(1, "request");
  RunJobs(1, 10);
  store_.reset();
  const std::string sound = Contents();
  for (const std::string index : {"open_pages", "sqlite_autoindex_requests_1",
                                  "sqlite_autoindex_output_1"}) {
    const int64_t page = Must(Connect()->QueryInteger(
        "SELECT rootpage FROM sqlite_schema WHERE name = CAST(? AS TEXT)",
        {index}));
    // This damages the low byte of the page's count of cells.
    std::string damaged = sound;
    damaged.at((page - 1) * 4096 + 4) = 0;
    std::ofstream(file_, std::ios::binary) << damaged;
    EXPECT_TRUE(absl::IsDataLoss(SqliteScrubber().Step(*Connect(), kMiB)))
        << index;
    std::ofstream(file_, std::ios::binary) << sound;
  }
}

TEST_F(WatchedSqlite, ScrubGoesInBoundedStepsAndStaysAtDamageUntilThatIsGone) {
  OpenSqlite();
  RunJobs(100, 50'000);
  const auto db = Connect();
  Must(db->RunScript("UPDATE output SET start = 1 WHERE job = 99"));
  store_.reset();
  Must(db->RunScript("PRAGMA wal_checkpoint(TRUNCATE)"));
  SqliteScrubber scrubber;
  int steps = 0;
  for (absl::Status status; status.ok(); ++steps) {
    ASSERT_FALSE(scrubber.finished());
    WatchedDisk::bytes_read = 0;
    status = scrubber.Step(*db, kMiB / 2);
    EXPECT_LT(WatchedDisk::bytes_read, kMiB);
  }
  EXPECT_GE(steps, 9);
  EXPECT_TRUE(absl::IsDataLoss(scrubber.Step(*db, kMiB)));
  Must(db->RunScript("DELETE FROM output WHERE job = 99"));
  Must(scrubber.Step(*db, kMiB));
  EXPECT_TRUE(scrubber.finished());
}

TEST_F(WatchedSqlite, OpeningReadsNoFinishedJob) {
  OpenSqlite();
  for (int i = 0; i < 20; ++i) {
    RunJobs(100, 2000);
    Rows rows{.head = head_};
    for (int j = 0; j < 500; ++j) {
      rows.requests.push_back(
          {std::to_string(i * 500 + j), {JobId(1), 1}, now_, ""});
    }
    Must(store_->Write(std::move(rows)));
  }
  store_.reset();
  WatchedDisk::bytes_read = 0;
  OpenSqlite();
  EXPECT_THAT(OpenJobs(), testing::IsEmpty());
  EXPECT_LT(WatchedDisk::bytes_read, 200'000);
}

TEST_F(WatchedSqlite,
       CheckpointWhoseSyncFailsLosesNothingAndShowsUntilOneSucceeds) {
  OpenSqlite();
  WatchedDisk::unsynced.clear();
  RunJobs(10, 100'000);
  {
    // This reader cuts a checkpoint short, which then syncs nothing.
    const JobReader early = Read();
    while (WatchedDisk::unsynced.empty()) RunJobs(2, 1'000'000);
  }
  WatchedDisk::fails_syncs = true;
  RunJobs(1, 10);
  EXPECT_THAT(store_->Health().ToString(), HasSubstr("checkpoint has failed"));
  const JobId last = RunJobs(1, 10);
  Maintain();
  EXPECT_FALSE(store_->Health().ok());

  WatchedDisk::fails_syncs = false;
  while (absl::IsUnavailable(store_->Health())) Maintain();
  EXPECT_EQ(store_->Health(), absl::OkStatus());
  store_.reset();
  EXPECT_EQ(CheckIntact(*Connect(), SqliteMigrations()), absl::OkStatus());
  OpenSqlite();
  for (JobId job(1); job <= last; ++job) EXPECT_TRUE(HasOutput(job, 1));
}

TEST_F(Sqlite, FreedSpaceGoesBackAndABackupHasNoneOfIt) {
  OpenSqlite();
  RunJobs(200, 50'000);
  now_ += std::chrono::days(8);
  const JobId kept = RunJobs(10, 50'000);
  Sweep();
  Maintain();
  EXPECT_LT(std::filesystem::file_size(file_), 2 * kMiB);
  EXPECT_EQ(std::filesystem::file_size(file_.native() + "-wal"), 0);
  EXPECT_TRUE(HasOutput(kept, 1));
  const int64_t live = Bytes();
  const auto backup = Must(store_->BeginBackup());
  EXPECT_LE(backup->bytes(), live);
  Must(backup->Check());
}

TEST_F(Sqlite, EmptiedFileIsRefusedEvenAlone) {
  std::ofstream(file_).close();
  ExpectRefusal(absl::StatusCode::kDataLoss, "restore a backup, or remove");
  Must(Connect()->RunScript("VACUUM"));
  ASSERT_NE(Contents(), "");
  ExpectRefusal(absl::StatusCode::kDataLoss, "restore a backup, or remove");
}

TEST_F(Sqlite, MissingFileIsRefusedBesideAnyOfItsOthers) {
  for (const char* suffix : {"-wal", "-shm", "-mark"}) {
    std::ofstream(file_.native() + suffix).close();
    ExpectRefusal(absl::StatusCode::kDataLoss, "missing");
    EXPECT_FALSE(std::filesystem::exists(file_));
    std::filesystem::remove(file_.native() + suffix);
  }
}

TEST_F(Sqlite, FileThatGoesUnderAnOpenStoreShowsAndTakesNoMoreCommits) {
  namespace fs = std::filesystem;
  const std::map<std::string, std::function<void()>> accidents = {
      {".db has been removed", [&] { fs::remove(file_); }},
      {"-wal has been removed", [&] { fs::remove(file_.native() + "-wal"); }},
      {"has been emptied", [&] { fs::resize_file(file_, 0); }},
      {"has been replaced", [&] {
         fs::copy_file(file_, file_.native() + ".copy");
         fs::rename(file_.native() + ".copy", file_);
       }}};
  for (const auto& [words, happen] : accidents) {
    OpenSqlite();
    happen();
    Maintain();
    EXPECT_THAT(store_->Health().ToString(), HasSubstr(words));
    EXPECT_TRUE(absl::IsDataLoss(store_->Write({.head = head_}))) << words;
    store_.reset();
    fs::remove_all(file_.parent_path());
    fs::create_directory(file_.parent_path());
  }
}

TEST(RetentionRules, DefaultCapIsHalfOfTheDiskUpToTenGibibytes) {
  constexpr int64_t kGiB = 1024 * kMiB;
  EXPECT_EQ(RetentionRules().SizeCap(10 * kGiB), 5 * kGiB);
  EXPECT_EQ(RetentionRules().SizeCap(1000 * kGiB), 10 * kGiB);
  EXPECT_EQ(RetentionRules().SizeCap(0), 10 * kGiB);
  EXPECT_EQ(RetentionRules{.max_bytes = 0}.SizeCap(kGiB), 0);
  EXPECT_EQ(RetentionRules{.max_bytes = 9 * kGiB}.SizeCap(kGiB), 9 * kGiB);
}

TEST_F(Sqlite, BackupIsOfOneCommitHoweverMuchFollows) {
  OpenSqlite();
  Accept(3);
  Write();
  const StoreHead before = head_;
  std::shared_ptr<Backup> backup = Must(store_->BeginBackup());
  EXPECT_TRUE(absl::IsAborted(store_->BeginBackup().status()));
  // This is enough for two checkpoints, if the backup did not prevent them.
  for (int i = 0; i < 4; ++i) RunJobs(10, 1'000'000);
  Must(backup->Check());
  std::string copy;
  while (std::ssize(copy) < backup->bytes()) copy += Must(backup->NextPiece());
  EXPECT_EQ(Must(backup->NextPiece()), "");
  backup.reset();
  store_.reset();

  std::ofstream(file_, std::ios::binary) << copy;
  OpenSqlite();
  EXPECT_THAT(OpenJobs(), ElementsAre(1, 2, 3));
  EXPECT_EQ(head_.last_change, before.last_change);
  EXPECT_NE(head_.store_id, before.store_id);
  EXPECT_EQ(head_.last_job, JobId(1'000'000'043));
}

TEST_F(Sqlite, AbandonedBackupEndsAndMakesWayForAnother) {
  OpenSqlite();
  const auto backup = Must(store_->BeginBackup());
  backup->Abandon();
  EXPECT_TRUE(absl::IsAborted(backup->NextPiece().status()));
  Accept(1);
  Write();
  EXPECT_EQ(Must(store_->BeginBackup())->last_job(), JobId(1));
}

}  // namespace
}  // namespace drover
