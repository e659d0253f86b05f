// What Drover needs of a database: a few tables of packed rows, written in
// atomic batches.
//
// A database knows nothing of jobs. layout.h turns a commit into rows and
// job_reader.h turns rows back into jobs, the same way for every store.
// docs/architecture.md has the reasons for the layout.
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

// The histories of kJobsPerPage consecutive jobs share a row. Part of the
// stored format. A row of quick jobs fits one of SQLite's pages, so a lone
// job's commit rewrites no more than that.
using PageId = Id<struct PageTag, int64_t>;
inline constexpr int64_t kJobsPerPage = 32;
inline PageId PageOf(JobId job) { return PageId(job.value() / kJobsPerPage); }

inline uint32_t StateBit(v1::Job::State state) { return uint32_t{1} << state; }

// The packed specs of the jobs from `first` on. Never changed, only removed.
struct SpecRow {
  JobId first;
  // The first job of the batch, if that has defaults.
  JobId defaults;
  std::string specs;
};

struct DefaultsRow {
  JobId first;
  std::string spec;
};

struct PageWrite {
  PageId page;
  // Packed changes, to go at the end of the page's log or in place of it. To
  // replace it with nothing removes the page.
  std::string log;
  bool replace = false;
  // To add to the number of its jobs that are open: unfinished, or held by a
  // worker.
  int32_t opened = 0;
  // To add to the set of states that its jobs have ever been in.
  uint32_t states = 0;
};

struct PageRow {
  PageId page;
  std::string log;
};

// The pages that have an open job, if `open` is set, or that have seen one of
// `states`.
struct PageQuery {
  PageId from;
  bool descending = false;
  bool open = false;
  uint32_t states = 0;
  int limit = 0;
  // With `states`: how many ids beyond `from` it looks at.
  int64_t max_distance = int64_t{1} << 60;

  PageId last() const {
    return descending ? from - max_distance : from + max_distance;
  }
};

// Packed events under the id of the last, or one change's details under its id.
struct ChangeRow {
  ChangeId id;
  std::string bytes;
};

struct RequestRow {
  std::string id;
  JobRange jobs;
  WallTime time;
  // A serialized record::Duplicates.
  std::string duplicates;
};

// Small named state. The numbers are stored.
enum class EntryKind {
  kWorker = 1,
  kResource = 2,
  kPausedQueue = 3,
  kSavedState = 4,
  kDependencyLink = 5,
  kRetainedJob = 6
};

struct EntryRow {
  std::string key;
  std::string value;
};

struct EntryWrite {
  EntryKind kind = EntryKind::kWorker;
  std::string key;
  // None removes it.
  std::optional<std::string> value;
};

// Of the chunks that begin at or after `from`, removes all bytes before `to`.
struct OutputCut {
  OutputKey key;
  int64_t from = 0;
  int64_t to = 0;
};

// Removes the output of the jobs from `first` to `last`; of the last, only that
// of the attempts before `end_attempt`.
struct OutputRemoval {
  JobId first;
  JobId last;
  int32_t end_attempt = 0;
};

struct Rows {
  // As it will be. Its epoch must be the store's current one. The rows of
  // events up to its horizon are removed.
  StoreHead head;
  std::vector<SpecRow> specs;
  std::vector<DefaultsRow> defaults;
  std::vector<PageWrite> pages;
  std::vector<ChangeRow> events;
  std::vector<ChangeRow> details;
  // Each replaces any of the same id. The store may drop those from before
  // `requests_expire`.
  std::vector<RequestRow> requests;
  WallTime requests_expire;
  // In order.
  std::vector<EntryWrite> entries;
  // Each replaces any of the same key and offset. The cuts come after.
  std::vector<OutputChunk> output;
  std::vector<OutputCut> cuts;

  // These come last. The defaults of a batch go with the last row of its specs,
  // which are given without their bytes.
  std::vector<SpecRow> removed_specs;
  std::vector<ChangeId> removed_details;
  std::vector<OutputRemoval> removed_output;
};

// The store as it was at one commit. For one thread, which may hold one at a
// time and not write meanwhile; and not for long, as it holds up the store's
// own housekeeping. A row that is not there reads as empty.
class Snapshot {
 public:
  virtual ~Snapshot() = default;

  virtual const StoreHead& head() const = 0;

  // Roughly the space that its rows take, without any that is free for reuse.
  virtual absl::StatusOr<int64_t> Bytes() = 0;

  // The last row that begins at or before `job`.
  virtual absl::StatusOr<SpecRow> Specs(JobId job) = 0;
  virtual absl::StatusOr<std::string> Defaults(JobId first) = 0;
  virtual absl::StatusOr<std::string> Page(PageId page) = 0;
  virtual absl::StatusOr<std::vector<PageRow>> Pages(
      const PageQuery& query) = 0;
  // The first row whose id is greater than `after`.
  virtual absl::StatusOr<ChangeRow> Events(ChangeId after) = 0;
  virtual absl::StatusOr<std::string> Details(ChangeId change) = 0;
  virtual absl::StatusOr<std::optional<RequestRow>> Request(
      const std::string& id) = 0;
  virtual absl::StatusOr<std::string> Entry(EntryKind kind,
                                            const std::string& key) = 0;
  // The first `limit` whose keys are in [from, to), comparing unsigned bytes.
  // An empty `to` is no bound.
  virtual absl::StatusOr<std::vector<EntryRow>> Entries(EntryKind kind,
                                                        const std::string& from,
                                                        const std::string& to,
                                                        size_t limit) = 0;
  // In order, the chunks that end after `offset`, until they come to
  // `enough_bytes`.
  virtual absl::StatusOr<std::vector<OutputChunk>> Output(
      const OutputKey& key, int64_t offset, size_t enough_bytes) = 0;
};

// The store as it was at one commit, as a file. Writes go on meanwhile, and if
// it gets in their way its calls give ABORTED. For one thread at a time.
class Backup {
 public:
  virtual ~Backup() = default;

  virtual int64_t bytes() const = 0;
  virtual JobId last_job() const = 0;

  // Reads all of it, and gives DATA_LOSS if it is damaged.
  virtual absl::Status Check() = 0;
  // Empty at the end.
  virtual absl::StatusOr<std::string> NextPiece() = 0;

  // Thread-safe, and never waits. Makes those two give ABORTED soon.
  virtual void Abandon() = 0;
};

// The disk that a store is on. The defaults are for a store that cannot tell.
struct DiskSpace {
  int64_t disk_bytes = 0;
  // What the store can still write, with what is left of its reserve.
  int64_t free_bytes = std::numeric_limits<int64_t>::max();
  // How much it tries to keep from other programs, for when the disk is full.
  int64_t reserve_bytes = 0;
};

// Errors are RESOURCE_EXHAUSTED for a full disk, DATA_LOSS for damage, and
// otherwise UNAVAILABLE.
class Store {
 public:
  virtual ~Store() = default;

  // Begins a new epoch, which ends the last. Lead and Write are for one thread
  // at a time.
  virtual absl::StatusOr<StoreHead> Lead() = 0;

  // Durable when it returns OK. After an error, all or none of it may have been
  // written. ABORTED if its epoch has ended.
  virtual absl::Status Write(Rows rows) = 0;

  // Thread-safe. Sees every Write that has returned OK, and nothing that is not
  // durable.
  virtual absl::StatusOr<std::unique_ptr<Snapshot>> Read() = 0;

  // False only if a Read would find no such request that has not expired.
  // Thread-safe, and never waits.
  virtual bool MayHaveRequest(std::string_view /*id*/) const { return true; }

  // Thread-safe. It has every Write that has returned OK. ABORTED while there
  // is another.
  virtual absl::StatusOr<std::shared_ptr<Backup>> BeginBackup() {
    return absl::FailedPreconditionError(
        "the server keeps its jobs in memory, so there is nothing to back up");
  }

  // OK while no other process can have begun to lead. Thread-safe, and never
  // waits. Whatever tells a worker that it has been heard must pass this first.
  virtual absl::Status CheckLeading() const { return absl::OkStatus(); }

  // A failure that no Write reports, such as that of a checkpoint. Thread-safe,
  // and never waits.
  virtual absl::Status Health() const { return absl::OkStatus(); }

  // As of the last Write or Maintain. Thread-safe, and never waits.
  virtual DiskSpace room() const { return {}; }

  // A short step of the store's own work, such as giving free space back or
  // looking for damage. Call it about once a second, and again at once while it
  // returns true. For one thread, which holds no snapshot.
  virtual bool Maintain() { return false; }

  // After Lead, for its thread: the same in every process that shares the
  // store, or 0 if none can.
  virtual uint32_t replica_set() const { return 0; }
};

}  // namespace drover
