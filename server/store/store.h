// The interface that every database implements: a few tables of packed rows,
// written in atomic batches and read through snapshots.
//
// A store knows nothing of jobs. commit_to_rows.h turns a commit into rows, and
// job_reader.h turns rows back into jobs, in the same way for every store.
// docs/architecture.md gives the reasons for the layout.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/base/time.h"
#include "server/model/commit.h"
#include "server/model/ids.h"

namespace drover {

// A page is the row that holds the changes of kJobsPerPage consecutive jobs,
// packed into one string, its log. kJobsPerPage is part of the stored format. A
// page of quick jobs fits in one of SQLite's disk pages, so the commit of a
// single job rewrites only that one.
using PageId = Id<struct PageTag, int64_t>;
inline constexpr int64_t kJobsPerPage = 32;
inline PageId PageOf(JobId job) { return PageId(job.value() / kJobsPerPage); }

inline uint32_t StateBit(v1::Job::State state) { return uint32_t{1} << state; }

// The packed specs of consecutive jobs, starting at `first`. Such a row may be
// removed, but is never changed.
struct SpecRow {
  JobId first;
  // The key of the batch's DefaultsRow, or 0 if the batch has no defaults.
  JobId defaults;
  std::string specs;
};

// A SpecRow to be written. It points at the bytes in the Submission.
struct SpecWrite {
  JobId first;
  JobId defaults;
  std::string_view specs;
};

// The JobSpec that gives a batch its defaults, keyed by the batch's first job.
struct DefaultsRow {
  JobId first;
  std::string_view spec;
};

struct PageWrite {
  PageId page;
  // Packed changes. They are appended to the page's log, or replace the log if
  // `replace` is set. Replacing the log with an empty one removes the page.
  std::string log;
  bool replace = false;
  // How much the page's count of open jobs changes. A job is open while it is
  // unfinished or held by a worker.
  int32_t opened = 0;
  // StateBits to add to the set of states that the page's jobs have been in.
  uint32_t states = 0;
};

struct PageRow {
  PageId page;
  std::string log;
};

// Selects up to `limit` pages, in order starting at `from`. A page matches if
// `open` is set and the page has an open job, or if any of its jobs has ever
// been in one of `states`.
struct PageQuery {
  PageId from;
  bool descending = false;
  bool open = false;
  uint32_t states = 0;
  int limit = 0;
  // How many page ids beyond `from` a query by `states` examines.
  int64_t max_distance = int64_t{1} << 60;

  PageId last() const {
    return descending ? from - max_distance : from + max_distance;
  }
};

// A row of one of two tables. In `events` it holds packed events, keyed by the
// id of the last. In `details` it holds the large result and diagnosis of one
// change, keyed by the id of that change.
struct ChangeRow {
  ChangeId id;
  std::string bytes;
};

// The jobs that a Schedule call with this request id created, so that a retry
// of the call gets the same answer.
struct RequestRow {
  std::string id;
  JobRange jobs;
  WallTime time;
  // A serialized record::Duplicates.
  std::string duplicates;
};

// Entries are the key-value pairs that hold the master's small state. Each kind
// has its own keys. These numbers are part of the stored format.
enum class EntryKind {
  kWorker = 1,
  kResource = 2,
  kPausedQueue = 3,
  kSavedState = 4,
  kDependencyLink = 5,
  kRetainedJob = 6,
  kRunTimes = 7
};

struct EntryRow {
  std::string key;
  std::string value;
};

struct EntryWrite {
  EntryKind kind = EntryKind::kWorker;
  std::string key;
  // Without a value, the entry is removed.
  std::optional<std::string> value;
};

// Drops the middle of a long output stream: from the chunks that begin at or
// after offset `from`, it removes all bytes before offset `to`.
struct OutputCut {
  OutputKey key;
  int64_t from = 0;
  int64_t to = 0;
};

// Removes the output of the jobs from `first` to `last`. For the job `last`, it
// removes only the output of the attempts before `end_attempt`.
struct OutputRemoval {
  JobId first;
  JobId last;
  int32_t end_attempt = 0;
};

struct Rows {
  // The store's head after the write. Its epoch must be the store's current
  // one. The event rows up to its horizon are removed.
  StoreHead head;
  // The bytes that these two point at must outlive the Write.
  std::vector<SpecWrite> specs;
  std::vector<DefaultsRow> defaults;
  std::vector<PageWrite> pages;
  std::vector<ChangeRow> events;
  std::vector<ChangeRow> details;
  // Each request replaces any stored request with the same id. The store may
  // drop the requests that are older than `requests_expire`.
  std::vector<RequestRow> requests;
  WallTime requests_expire;
  // These are applied in order.
  std::vector<EntryWrite> entries;
  // Each chunk replaces any stored chunk with the same key and offset. The cuts
  // are applied after the chunks have been written.
  std::vector<OutputChunk> output;
  std::vector<OutputCut> cuts;

  // The removals are applied last. A removed SpecRow needs only its two ids. A
  // batch's defaults are removed along with its last row of specs.
  std::vector<SpecRow> removed_specs;
  std::vector<ChangeId> removed_details;
  std::vector<OutputRemoval> removed_output;
};

// A read-only view of the store as it was after one write. A row that does not
// exist reads as empty.
//
// A snapshot is for one thread. That thread must not hold a second snapshot or
// write meanwhile, and should release the snapshot soon, because an open
// snapshot holds up the store's maintenance.
class Snapshot {
 public:
  virtual ~Snapshot() = default;

  virtual const StoreHead& head() const = 0;

  // Returns roughly the space that the rows take, not counting free space that
  // the database can reuse.
  virtual absl::StatusOr<int64_t> Bytes() = 0;

  // Returns the last row of specs that begins at or before `job`.
  virtual absl::StatusOr<SpecRow> Specs(JobId job) = 0;
  virtual absl::StatusOr<std::string> Defaults(JobId first) = 0;
  virtual absl::StatusOr<std::string> Page(PageId page) = 0;
  virtual absl::StatusOr<std::vector<PageRow>> Pages(
      const PageQuery& query) = 0;
  // Returns the first row of events whose id is greater than `after`.
  virtual absl::StatusOr<ChangeRow> Events(ChangeId after) = 0;
  virtual absl::StatusOr<std::string> Details(ChangeId change) = 0;
  virtual absl::StatusOr<std::optional<RequestRow>> Request(
      const std::string& id) = 0;
  virtual absl::StatusOr<std::string> Entry(EntryKind kind,
                                            const std::string& key) = 0;
  // Returns the first `limit` entries whose keys are in [from, to), comparing
  // unsigned bytes. An empty `to` means that there is no upper bound.
  virtual absl::StatusOr<std::vector<EntryRow>> Entries(EntryKind kind,
                                                        const std::string& from,
                                                        const std::string& to,
                                                        size_t limit) = 0;
  // Returns the chunks that end after `offset`, in order, and stops once they
  // add up to `enough_bytes`.
  virtual absl::StatusOr<std::vector<OutputChunk>> Output(
      const OutputKey& key, int64_t offset, size_t enough_bytes) = 0;
};

// A copy of the store as it was after one write, read as a file in pieces.
// Writes continue meanwhile. If the backup gets in their way, it is abandoned
// and its calls return ABORTED. Use it from one thread at a time.
class Backup {
 public:
  virtual ~Backup() = default;

  virtual int64_t bytes() const = 0;
  virtual JobId last_job() const = 0;

  // Reads the whole backup, and returns DATA_LOSS if it is damaged.
  virtual absl::Status Check() = 0;
  // Returns the next bytes of the file, or an empty string at its end.
  virtual absl::StatusOr<std::string> NextPiece() = 0;

  // Makes Check and NextPiece return ABORTED soon. It is thread-safe, and never
  // waits.
  virtual void Abandon() = 0;
};

// The space on a store's disk. A store that cannot tell returns the defaults.
struct DiskSpace {
  int64_t disk_bytes = 0;
  // How much the store can still write, including what is left of its reserve.
  int64_t free_bytes = std::numeric_limits<int64_t>::max();
  // How much space the store tries to set aside for when the disk is full.
  int64_t reserve_bytes = 0;
};

// A database that holds the rows. Its errors are RESOURCE_EXHAUSTED for a full
// disk, DATA_LOSS for damage, and otherwise UNAVAILABLE.
class Store {
 public:
  virtual ~Store() = default;

  // Begins a new epoch, after which writes from earlier epochs are refused.
  // Only one thread at a time may call BeginEpoch and Write.
  virtual absl::StatusOr<StoreHead> BeginEpoch() = 0;

  // Writes the rows atomically. They are durable when this returns OK. After an
  // error, either all or none of them have been written. Returns ABORTED if
  // their epoch has ended.
  virtual absl::Status Write(Rows rows) = 0;

  // Returns a snapshot that includes every Write that has returned OK, and
  // nothing that is not durable. It is thread-safe.
  virtual absl::StatusOr<std::unique_ptr<Snapshot>> Read() = 0;

  // Returns false only if the store certainly has no unexpired request with
  // this id, which saves the caller a Read. It is thread-safe, and never waits.
  virtual bool MayHaveRequest(std::string_view /*id*/) const { return true; }

  // Starts a backup that includes every Write that has returned OK. Returns
  // ABORTED while another backup is in progress. It is thread-safe.
  virtual absl::StatusOr<std::shared_ptr<Backup>> BeginBackup() {
    return absl::FailedPreconditionError(
        "the server keeps its jobs in memory, so there is nothing to back up");
  }

  // Returns OK as long as no other replica can have become the leader. The
  // master must check this before it acknowledges anything to a worker. It is
  // thread-safe, and never waits.
  virtual absl::Status CheckLeading() const { return absl::OkStatus(); }

  // Reports failures that no Write reports, such as a failed checkpoint. It is
  // thread-safe, and never waits.
  virtual absl::Status Health() const { return absl::OkStatus(); }

  // Returns the disk space as measured by the last Write or Maintain. It is
  // thread-safe, and never waits.
  virtual DiskSpace disk_space() const { return {}; }

  // Does a short piece of background work, such as shrinking the file or
  // looking for damage. Call it about once a second, and again at once while it
  // returns true. It is for one thread, which must hold no snapshot.
  virtual bool Maintain() { return false; }

  // Returns a number that is the same in all the replicas that share this
  // store, or 0 if the store cannot be shared. Call it after BeginEpoch, on the
  // same thread.
  virtual uint32_t replica_set() const { return 0; }
};

}  // namespace drover
