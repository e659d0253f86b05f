#include "server/store/sqlite/scrubber.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "client/base/status_macros.h"

namespace drover {
namespace {

// Each query returns the rows whose keys come after (?1, ?2). Columns 0 and 1
// are the row's key, column 2 is whether a lookup finds the row, and the rest
// are the row itself. $0 is the table. The table `head` needs no query, because
// every snapshot checks it.
constexpr int kFirstColumnOfRow = 3;
constexpr char kByRowid[] =
    "SELECT rowid, ?2, EXISTS (SELECT 1 FROM $0 WHERE rowid = r.rowid), *"
    " FROM $0 AS r WHERE rowid > ?1 ORDER BY rowid";
constexpr std::pair<const char*, const char*> kScrubQueries[] = {
    {"specs", kByRowid},
    {"defaults", kByRowid},
    {"pages",
     "SELECT rowid, ?2, EXISTS (SELECT 1 FROM pages WHERE rowid = r.rowid)"
     " AND (open <= 0 OR EXISTS (SELECT 1 FROM pages INDEXED BY open_pages"
     "  WHERE page = r.page AND open > 0)), *"
     " FROM pages AS r WHERE rowid > ?1 ORDER BY rowid"},
    {"events", kByRowid},
    {"details", kByRowid},
    {"requests",
     "SELECT rowid, ?2, sum IS (SELECT sum FROM requests WHERE id = r.id), *"
     " FROM requests AS r WHERE rowid > ?1 ORDER BY rowid"},
    {"entries",
     "SELECT kind, key, EXISTS (SELECT 1 FROM entries"
     "  WHERE kind = r.kind AND key = r.key), *"
     " FROM entries AS r WHERE (kind, key) > (?1, ?2) ORDER BY kind, key"},
    {"output",
     "SELECT rowid, ?2, sum IS (SELECT sum FROM output WHERE job = r.job"
     "  AND attempt = r.attempt AND stream = r.stream AND start = r.start), *"
     " FROM output AS r WHERE rowid > ?1 ORDER BY rowid"}};

}  // namespace

SqliteScrubber::SqliteScrubber() {
  for (const auto& [table, query] : kScrubQueries)
    unfinished_.push_back({table, absl::Substitute(query, table)});
}

// Every table gets an equal share of the bytes, so that a table that grows fast
// does not hold up the others.
absl::Status SqliteScrubber::Step(SqliteConnection& db, int64_t bytes) {
  absl::Status status;
  for (Scan& scan : unfinished_)
    status.Update(Advance(db, scan, bytes / std::ssize(unfinished_)));
  std::erase_if(unfinished_, [](const Scan& scan) { return scan.finished; });
  return status;
}

absl::Status SqliteScrubber::Advance(SqliteConnection& db, Scan& scan,
                                     int64_t bytes) {
  // The lookups for a row are charged as if they read this many bytes.
  constexpr int64_t kLookupBytes = 1024;
  const char* fault = nullptr;
  const auto check = [&](SqliteConnection::Row row) {
    if (row.Integer(2) == 0) fault = "cannot be found by its key";
    if (!row.IsIntact(kFirstColumnOfRow)) fault = "does not match its checksum";
    if (fault != nullptr) return false;
    scan.last_key_number = row.Integer(0);
    scan.last_key_bytes = row.Bytes(1);
    bytes -= kLookupBytes + row.BlobBytes();
    return bytes > 0;
  };
  // The key is copied, because `check` changes it while it is bound.
  const std::string after = scan.last_key_bytes;
  DROVER_RETURN_IF_ERROR(
      db.Query(scan.query.c_str(), {scan.last_key_number, after}, check));
  if (fault != nullptr)
    return db.DamagedError(absl::StrCat("a row of ", scan.table, " ", fault));
  scan.finished = bytes > 0;
  return absl::OkStatus();
}

}  // namespace drover
