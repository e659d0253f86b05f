#include "server/store/sqlite/sqlite_store.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "server/store/request_id_filter.h"
#include "server/store/sqlite/commit_mark.h"
#include "server/store/sqlite/file_system.h"
#include "server/store/sqlite/open_for_writing.h"
#include "server/store/sqlite/scrubber.h"
#include "server/store/sqlite/snapshot.h"
#include "server/store/sqlite/write_rows.h"
#include "server/store/sqlite/writer.h"

namespace drover {
namespace {

// A master has fewer threads than this that read the store.
constexpr size_t kReservedReaders = 10;

constexpr int64_t kScrubBytesPerSecond = 4 * kMiB;
constexpr Duration kPauseBetweenScrubs = std::chrono::hours(24);

class SqliteStore final : public Store {
 public:
  explicit SqliteStore(const std::filesystem::path& file)
      : file_(file),
        writer_(FollowLinks(file)),
        writer_status_(writer_),
        readers_(file) {}

  absl::Status Open(const Keyring& keys) {
    const MutexLock lock(mutex_);
    DROVER_ASSIGN_OR_RETURN(auto connection,
                            OpenForWriting(file_, keys, *this, mark_file_));
    // The read below creates the WAL and its index, which must happen before
    // Start lets the DiskReserve take back its disk space.
    DROVER_ASSIGN_OR_RETURN(background_, SqliteConnection::Open(file_));
    DROVER_RETURN_IF_ERROR(ReadHead(*background_).status());
    DROVER_RETURN_IF_ERROR(writer_.Start(std::move(connection)));
    return readers_.Reserve(kReservedReaders);
  }

  absl::StatusOr<StoreHead> BeginEpoch() override {
    const MutexLock lock(mutex_);
    SqliteHead head;
    DROVER_RETURN_IF_ERROR(
        writer_.Commit([&](SqliteConnection& db) -> absl::Status {
          DROVER_ASSIGN_OR_RETURN(head, ReadHead(db));
          ++head.epoch;
          ++head.commits;
          return WriteHead(db, head, head.epoch - 1);
        }));
    commits_ = head.commits;
    // An error is ignored, because the commit has succeeded and the mark (see
    // commit_mark.h) is allowed to lag.
    mark_file_.WriteAndSync({head.store_id, commits_, head.last_job})
        .IgnoreError();
    return head;
  }

  absl::Status Write(Rows rows) override {
    // The ids are added first, because a write that reports an error may still
    // have been committed.
    for (const RequestRow& row : rows.requests)
      request_ids_.Add(row.id, row.time);
    const MutexLock lock(mutex_);
    const int64_t commits = commits_ + 1;
    DROVER_RETURN_IF_ERROR(writer_.Commit(
        [&](SqliteConnection& db) { return WriteRows(db, rows, commits); }));
    commits_ = commits;
    mark_file_.Write({rows.head.store_id, commits_, rows.head.last_job})
        .IgnoreError();
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    return readers_.Read();
  }

  bool MayHaveRequest(std::string_view id) const override {
    return !requests_loaded_ || request_ids_.MayHave(id);
  }

  absl::StatusOr<std::shared_ptr<Backup>> BeginBackup() override {
    // The file is compacted first. The lock is released between steps and
    // between tries, so that commits are held up only briefly.
    constexpr int kTries = 50;
    constexpr std::chrono::milliseconds kPause{100};
    constexpr std::chrono::milliseconds kPauseWhileCompacting{1};
    DROVER_RETURN_IF_ERROR(writer_status_.CheckFiles());
    DROVER_ASSIGN_OR_RETURN(auto reader, SqliteConnection::Open(file_));
    for (int tries = 0; tries < kTries;) {
      MutexLock lock(mutex_);
      const bool compacting = writer_.Compact();
      if (!compacting) {
        DROVER_ASSIGN_OR_RETURN(auto backup, writer_.BeginBackup(reader));
        if (backup != nullptr) return backup;
        ++tries;
      }
      lock.unlock();
      std::this_thread::sleep_for(compacting ? kPauseWhileCompacting : kPause);
    }
    return absl::AbortedError(
        "a long read of the store keeps a backup from beginning");
  }

  bool Maintain() override {
    maintaining_since_ = Instant::Now().steady;
    MutexLock lock(mutex_);
    const bool shrinking = writer_.Maintain();
    lock.unlock();
    Scrub();
    const bool loading = LoadRequests();
    maintaining_since_ = SteadyTime::max();
    return shrinking || loading;
  }

  DiskSpace disk_space() const override { return writer_status_.disk_space(); }

  absl::Status Health() const override {
    // An idle server makes no Write that would reveal a hung disk, so a call of
    // Maintain that takes this long is reported.
    constexpr Duration kMaxMaintenanceTime = std::chrono::seconds(10);
    if (const absl::Status writes = writer_status_.Health(); !writes.ok())
      return absl::UnavailableError(writes.message());
    const Duration taken = Instant::Now().steady - maintaining_since_.load();
    if (taken >= kMaxMaintenanceTime) {
      return absl::UnavailableError(
          absl::StrCat("the store's maintenance has waited for the disk for ",
                       FormatDuration(taken)));
    }
    const MutexLock lock(health_mutex_);
    return scrub_status_;
  }

 private:
  // Checks some more rows if that is due. Health reports any damage for as long
  // as the scrubber keeps finding it.
  void Scrub() {
    const SteadyTime now = Instant::Now().steady;
    if (now < scrub_at_) return;
    if (scrubber_.finished()) scrubber_ = {};
    absl::Status status = scrubber_.Step(*background_, kScrubBytesPerSecond);
    scrub_at_ = now + (scrubber_.finished() ? kPauseBetweenScrubs
                                            : std::chrono::seconds(1));
    const MutexLock lock(health_mutex_);
    scrub_status_ = std::move(status);
  }

  // Loads some more of the stored request ids into the filter, and returns
  // whether to call again at once. Write adds the ids of new requests itself.
  bool LoadRequests() {
    constexpr int64_t kRowsPerStep = 20'000;
    if (requests_loaded_) return false;
    int64_t rows = 0;
    const absl::Status read = background_->Query(
        "SELECT serial, id, time_us FROM requests WHERE serial > ?"
        " ORDER BY serial LIMIT ?",
        {last_request_loaded_, kRowsPerStep}, [&](SqliteConnection::Row row) {
          last_request_loaded_ = row.Integer(0);
          request_ids_.Add(row.Bytes(1), FromMicros(row.Integer(2)));
          ++rows;
          return true;
        });
    requests_loaded_ = read.ok() && rows < kRowsPerStep;
    return read.ok() && !requests_loaded_;
  }

  const std::filesystem::path file_;
  // Serializes commits and checkpoints. SQLite is safe only if a single
  // connection does both.
  Mutex mutex_;
  // The writer is declared before the other connections so that it is closed
  // last, and so is the connection that removes the WAL.
  SqliteWriter writer_ DROVER_GUARDED_BY(mutex_);
  // Gives access to the writer's const methods, which need no lock.
  const SqliteWriter& writer_status_;
  CommitMarkFile mark_file_ DROVER_GUARDED_BY(mutex_);
  int64_t commits_ DROVER_GUARDED_BY(mutex_) = 0;
  SqliteReaderPool readers_;
  RequestIdFilter request_ids_;
  std::atomic<bool> requests_loaded_ = false;

  // These are used only by Maintain, once the store is open.
  std::unique_ptr<SqliteConnection> background_;
  SqliteScrubber scrubber_;
  SteadyTime scrub_at_;
  int64_t last_request_loaded_ = 0;

  mutable Mutex health_mutex_;
  absl::Status scrub_status_ DROVER_GUARDED_BY(health_mutex_);
  // When the running call of Maintain began, or the maximum between calls.
  std::atomic<SteadyTime> maintaining_since_ = SteadyTime::max();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(
    const std::filesystem::path& file, const Keyring& keys) {
  auto store = std::make_unique<SqliteStore>(file);
  DROVER_RETURN_IF_ERROR(store->Open(keys));
  return store;
}

}  // namespace drover
