#include "server/store/sqlite/write_rows.h"

#include <sqlite3.h>

#include "client/base/status_macros.h"
#include "server/store/errors.h"

namespace drover {
namespace {

absl::Status WriteBatches(SqliteConnection& db, const Rows& rows) {
  for (const SpecWrite& row : rows.specs) {
    DROVER_RETURN_IF_ERROR(
        db.Run("INSERT INTO specs VALUES (?1, ?2, ?3, checksum(0, ?1, ?2, ?3))",
               {row.first.value(), row.defaults.value(), row.specs}));
  }
  for (const DefaultsRow& row : rows.defaults) {
    DROVER_RETURN_IF_ERROR(
        db.Run("INSERT INTO defaults VALUES (?1, ?2, checksum(0, ?1, ?2))",
               {row.first.value(), row.spec}));
  }
  if (rows.requests.empty()) return absl::OkStatus();
  // Examining twice as many old requests as are added keeps up with their
  // expiry at a bounded cost.
  DROVER_RETURN_IF_ERROR(
      db.Run("DELETE FROM requests WHERE serial IN (SELECT serial FROM"
             " (SELECT serial, time_us FROM requests ORDER BY serial LIMIT ?) "
             "WHERE time_us < ?)",
             {2 * std::ssize(rows.requests), ToMicros(rows.requests_expire)}));
  DROVER_ASSIGN_OR_RETURN(int64_t serial,
                          db.QueryInteger("SELECT max(serial) FROM requests"));
  for (const RequestRow& row : rows.requests) {
    DROVER_RETURN_IF_ERROR(
        db.Run("INSERT OR REPLACE INTO requests VALUES (?1, ?2, ?3, ?4, ?5, ?6,"
               " checksum(0, ?1, ?2, ?3, ?4, ?5, ?6))",
               {++serial, row.jobs.first.value(), row.jobs.count,
                ToMicros(row.time), row.id, row.duplicates}));
  }
  return absl::OkStatus();
}

absl::Status WriteChanges(SqliteConnection& db, const Rows& rows) {
  for (const PageWrite& write : rows.pages) {
    if (write.replace && write.log.empty()) {
      DROVER_RETURN_IF_ERROR(
          db.Run("DELETE FROM pages WHERE page = ?", {write.page.value()}));
      continue;
    }
    DROVER_RETURN_IF_ERROR(db.Run(
        "INSERT INTO pages VALUES (?1, ?2, ?3, ?4, checksum(0, ?1, ?2, ?3, ?4))"
        " ON CONFLICT DO UPDATE SET open = open + ?2, states = states | ?3,"
        " log = iif(?5, ?4, CAST(log || ?4 AS BLOB)),"
        " sum = checksum(iif(?5, 0, sum), ?1, open + ?2, states | ?3, ?4)",
        {write.page.value(), write.opened, write.states, write.log,
         write.replace ? 1 : 0}));
  }
  for (const ChangeRow& row : rows.events) {
    DROVER_RETURN_IF_ERROR(
        db.Run("INSERT INTO events VALUES (?1, ?2, checksum(0, ?1, ?2))",
               {row.id.value(), row.bytes}));
  }
  for (const ChangeRow& row : rows.details) {
    DROVER_RETURN_IF_ERROR(
        db.Run("INSERT INTO details VALUES (?1, ?2, checksum(0, ?1, ?2))",
               {row.id.value(), row.bytes}));
  }
  for (const EntryWrite& write : rows.entries) {
    const auto kind = static_cast<int64_t>(write.kind);
    DROVER_RETURN_IF_ERROR(
        write.value ? db.Run("INSERT OR REPLACE INTO entries"
                             " VALUES (?1, ?2, ?3, checksum(0, ?1, ?2, ?3))",
                             {kind, write.key, *write.value})
                    : db.Run("DELETE FROM entries WHERE kind = ? AND key = ?",
                             {kind, write.key}));
  }
  return absl::OkStatus();
}

absl::Status WriteOutput(SqliteConnection& db, const Rows& rows) {
  for (const OutputChunk& chunk : rows.output) {
    DROVER_RETURN_IF_ERROR(db.Run(
        "INSERT OR REPLACE INTO output VALUES"
        " (?1, ?2, ?3, ?4, ?5, checksum(0, ?1, ?2, ?3, ?4, ?5, ?6), ?6)",
        {chunk.key.job.value(), chunk.key.attempt, int64_t{chunk.key.stream},
         chunk.offset, chunk.data, chunk.marks}));
  }
  for (const auto& [key, from, to] : rows.cuts) {
    // This deletes the chunks that lie inside the cut, and then shortens the
    // one that crosses its end.
    for (const char* sql :
         {"DELETE FROM output WHERE job = ?1 AND attempt = ?2 AND stream = ?3"
          " AND start >= ?4 AND start < ?5 AND start + length(data) <= ?5",
          "UPDATE OR REPLACE output SET start = ?5,"
          " data = substr(data, ?5 - start + 1),"
          " sum = checksum(0, ?1, ?2, ?3, ?5, substr(data, ?5 - start + 1),"
          " marks)"
          " WHERE job = ?1 AND attempt = ?2 AND stream = ?3"
          " AND start >= ?4 AND start < ?5"}) {
      DROVER_RETURN_IF_ERROR(db.Run(
          sql, {key.job.value(), key.attempt, int64_t{key.stream}, from, to}));
    }
  }
  return absl::OkStatus();
}

absl::Status RemoveRows(SqliteConnection& db, const Rows& rows) {
  for (const SpecRow& row : rows.removed_specs) {
    DROVER_RETURN_IF_ERROR(
        db.Run("DELETE FROM specs WHERE first_job = ?", {row.first.value()}));
    // The defaults go with their batch's last row of specs.
    if (!row.defaults) continue;
    DROVER_RETURN_IF_ERROR(
        db.Run("DELETE FROM defaults WHERE first_job = ?1 AND ?1 IS NOT "
               "(SELECT defaults FROM specs WHERE first_job >= ?1 ORDER BY "
               "first_job LIMIT 1)",
               {row.defaults.value()}));
  }
  for (const ChangeId change : rows.removed_details) {
    DROVER_RETURN_IF_ERROR(
        db.Run("DELETE FROM details WHERE change = ?", {change.value()}));
  }
  for (const auto& [first, last, end_attempt] : rows.removed_output) {
    DROVER_RETURN_IF_ERROR(
        db.Run("DELETE FROM output WHERE job >= ? AND (job, attempt) < (?, ?)",
               {first.value(), last.value(), end_attempt}));
  }
  return db.Run("DELETE FROM events WHERE last_change <= ?",
                {rows.head.horizon.value()});
}

}  // namespace

absl::Status WriteHead(SqliteConnection& db, const SqliteHead& head,
                       Epoch current) {
  DROVER_RETURN_IF_ERROR(
      db.Run("UPDATE head SET store_id = ?1, epoch = ?2, last_job = ?3,"
             " last_change = ?4, horizon = ?5, commits = ?6,"
             " sum = checksum(0, ?1, ?2, ?3, ?4, ?5, ?6) WHERE epoch = ?7",
             {int64_t{head.store_id}, head.epoch.value(), head.last_job.value(),
              head.last_change.value(), head.horizon.value(), head.commits,
              current.value()}));
  if (sqlite3_changes(db.handle()) == 1) return absl::OkStatus();
  return StaleEpochError();
}

absl::Status WriteRows(SqliteConnection& db, const Rows& rows,
                       int64_t commits) {
  DROVER_RETURN_IF_ERROR(WriteHead(db, {rows.head, commits}, rows.head.epoch));
  DROVER_RETURN_IF_ERROR(WriteBatches(db, rows));
  DROVER_RETURN_IF_ERROR(WriteChanges(db, rows));
  DROVER_RETURN_IF_ERROR(WriteOutput(db, rows));
  return RemoveRows(db, rows);
}

}  // namespace drover
