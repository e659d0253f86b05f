#include "server/store/postgres/write_statements.h"

#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/store/postgres/schema.h"

namespace drover::postgres {
namespace {

using Numbers = std::vector<int64_t>;
using Blobs = std::vector<std::string_view>;

// Collects the statements of one write, and keeps drover_head.bytes up to date.
class TransactionBuilder {
 public:
  std::vector<Statement> Build(const Rows& rows, ChangeId horizon) && {
    // The update of the head runs first, but is filled in last, when the number
    // of added bytes is known.
    const size_t head_update = statements_.size();
    statements_.emplace_back();
    AddBatches(rows);
    AddRequests(rows);
    AddPages(rows.pages);
    AddChanges("drover_events", rows.events);
    AddChanges("drover_details", rows.details);
    AddEntries(rows.entries);
    AddOutput(rows.output);
    for (const OutputCut& cut : rows.cuts) AddCut(cut);
    AddRemovals(rows, horizon);
    // A stale epoch sets the column to NULL, which is an error and so aborts
    // the whole transaction.
    const StoreHead& head = rows.head;
    statements_[head_update] = {
        "UPDATE drover_head SET epoch = CASE epoch WHEN $1 THEN epoch END,"
        " last_job = $2, last_change = $3, horizon = $4, bytes = bytes + $5",
        {head.epoch.value(), head.last_job.value(), head.last_change.value(),
         head.horizon.value(), added_bytes_}};
    statements_.push_back({"COMMIT"});
    return std::move(statements_);
  }

 private:
  // Counts `bytes` towards the store's size, and returns them.
  std::string_view CountBytes(std::string_view bytes,
                              int64_t overhead = kRowOverheadBytes) {
    added_bytes_ += overhead + std::ssize(bytes);
    return bytes;
  }

  void Insert(const char* table, std::vector<Parameter> columns) {
    statements_.push_back(InsertInto(table, std::move(columns)));
  }

  // Adds a statement that runs `query` and subtracts the sizes that it returns
  // from the store's size.
  void SubtractSizes(const std::string& query,
                     std::vector<Parameter> parameters) {
    statements_.push_back({absl::StrCat("WITH gone (size) AS (", query,
                                        ") UPDATE drover_head SET bytes = "
                                        "bytes - (SELECT sum(size) FROM gone)"
                                        " WHERE EXISTS (SELECT FROM gone)"),
                           std::move(parameters)});
  }

  // Adds a statement that deletes rows and subtracts their sizes. `size` is the
  // SQL for the size of one row's bytea columns.
  void Delete(const char* from_where, const char* size,
              std::vector<Parameter> parameters) {
    SubtractSizes(absl::StrCat("DELETE FROM ", from_where, " RETURNING ",
                               kRowOverheadBytes, " + ", size),
                  std::move(parameters));
  }

  void AddBatches(const Rows& rows) {
    Numbers firsts, defaults;
    Blobs specs;
    for (const SpecWrite& row : rows.specs) {
      firsts.push_back(row.first.value());
      defaults.push_back(row.defaults.value());
      specs.push_back(CountBytes(row.specs));
    }
    if (!firsts.empty()) Insert("drover_specs", {firsts, defaults, specs});
    firsts.clear();
    specs.clear();
    for (const DefaultsRow& row : rows.defaults) {
      firsts.push_back(row.first.value());
      specs.push_back(CountBytes(row.spec));
    }
    if (!firsts.empty()) Insert("drover_defaults", {firsts, specs});
  }

  void AddRequests(const Rows& rows) {
    if (rows.requests.empty()) return;
    std::map<std::string_view, const RequestRow*> latest;
    for (const RequestRow& row : rows.requests) latest[row.id] = &row;
    Numbers firsts, counts, times;
    Blobs ids, duplicates;
    for (const auto& [id, row] : latest) {
      firsts.push_back(row->jobs.first.value());
      counts.push_back(row->jobs.count);
      times.push_back(ToMicros(row->time));
      ids.push_back(CountBytes(id));
      duplicates.push_back(CountBytes(row->duplicates, /*overhead=*/0));
    }
    // Deletes the requests that are replaced, and up to twice as many expired
    // ones as are added. That keeps up with expiry at a bounded cost.
    Delete(
        "drover_requests WHERE id = ANY ($1 || ARRAY(SELECT id"
        " FROM drover_requests WHERE time_us < $2 ORDER BY time_us LIMIT $3))",
        "length(id) + length(duplicates)",
        {ids, ToMicros(rows.requests_expire), 2 * std::ssize(ids)});
    Insert("drover_requests", {firsts, counts, times, ids, duplicates});
  }

  void AddPages(const std::vector<PageWrite>& writes) {
    Numbers replaced, removed, pages, opened, states;
    Blobs logs;
    for (const PageWrite& write : writes) {
      if (write.replace) replaced.push_back(write.page.value());
      if (write.replace && write.log.empty()) {
        removed.push_back(write.page.value());
        continue;
      }
      pages.push_back(write.page.value());
      opened.push_back(write.opened);
      states.push_back(write.states);
      logs.push_back(CountBytes(write.log, /*overhead=*/0));
    }
    if (!replaced.empty())
      SubtractSizes(
          "SELECT length(log) FROM drover_pages WHERE page = ANY ($1)",
          {replaced});
    if (!removed.empty())
      statements_.push_back(
          {"DELETE FROM drover_pages WHERE page = ANY ($1)", {removed}});
    if (pages.empty()) return;
    statements_.push_back(
        {"INSERT INTO drover_pages AS was SELECT * FROM unnest($1, $2, $3, $4)"
         " ON CONFLICT (page) DO UPDATE SET open = was.open + excluded.open,"
         " states = was.states | excluded.states,"
         " log = CASE WHEN was.page = ANY ($5) THEN excluded.log"
         " ELSE was.log || excluded.log END",
         {pages, opened, states, logs, replaced}});
  }

  void AddChanges(const char* table, const std::vector<ChangeRow>& rows) {
    Numbers ids;
    Blobs blobs;
    for (const ChangeRow& row : rows) {
      ids.push_back(row.id.value());
      blobs.push_back(CountBytes(row.bytes));
    }
    if (!ids.empty()) Insert(table, {ids, blobs});
  }

  void AddEntries(const std::vector<EntryWrite>& writes) {
    std::map<EntryKind, std::map<std::string_view, const EntryWrite*>> latest;
    for (const EntryWrite& write : writes)
      latest[write.kind][write.key] = &write;
    for (const auto& [kind, entries] : latest) {
      Blobs written, keys, values;
      for (const auto& [key, write] : entries) {
        written.push_back(key);
        if (!write->value) continue;
        keys.push_back(CountBytes(key));
        values.push_back(CountBytes(*write->value, /*overhead=*/0));
      }
      const auto number = static_cast<int64_t>(kind);
      Delete(
          "drover_entries USING unnest($2) AS written WHERE kind = $1"
          " AND substr(key, 1, 1024) = substr(written, 1, 1024)"
          " AND key = written",
          "length(key) + length(value)", {number, written});
      if (!keys.empty())
        Insert("drover_entries", {Numbers(keys.size(), number), keys, values});
    }
  }

  void AddOutput(const std::vector<OutputChunk>& chunks) {
    if (chunks.empty()) return;
    std::map<std::pair<OutputKey, int64_t>, const OutputChunk*> latest;
    for (const OutputChunk& chunk : chunks)
      latest[{chunk.key, chunk.offset}] = &chunk;
    Numbers jobs, attempts, streams, starts;
    Blobs data, marks;
    for (const auto& [position, chunk] : latest) {
      jobs.push_back(chunk->key.job.value());
      attempts.push_back(chunk->key.attempt);
      streams.push_back(chunk->key.stream);
      starts.push_back(chunk->offset);
      data.push_back(CountBytes(chunk->data));
      marks.push_back(CountBytes(chunk->marks, /*overhead=*/0));
    }
    Delete(
        "drover_output WHERE (job, attempt, stream, start)"
        " IN (SELECT * FROM unnest($1, $2, $3, $4))",
        "length(data) + length(marks)", {jobs, attempts, streams, starts});
    Insert("drover_output", {jobs, attempts, streams, starts, data, marks});
  }

  // Deletes the chunks that begin in the cut, puts back any part that lies
  // beyond it, and corrects the store's size for both.
  void AddCut(const OutputCut& cut) {
    statements_.push_back(
        {"WITH gone AS (DELETE FROM drover_output"
         " WHERE job = $1 AND attempt = $2 AND stream = $3"
         " AND start >= $4 AND start < $5 RETURNING start, data, marks),"
         " kept AS (INSERT INTO drover_output"
         " SELECT $1, $2, $3, $5, substr(data, ($5 - start + 1)::int), marks"
         " FROM gone WHERE start + length(data) > $5"
         " ON CONFLICT DO NOTHING RETURNING data, marks)"
         " UPDATE drover_head SET bytes = bytes"
         " - (SELECT coalesce(sum($6 + length(data) + length(marks)), 0)"
         " FROM gone)"
         " + (SELECT coalesce(sum($6 + length(data) + length(marks)), 0)"
         " FROM kept)",
         {cut.key.job.value(), int64_t{cut.key.attempt},
          int64_t{cut.key.stream}, cut.from, cut.to, kRowOverheadBytes}});
  }

  void AddRemovals(const Rows& rows, ChangeId horizon) {
    Numbers specs, defaults, details;
    for (const SpecRow& row : rows.removed_specs) {
      specs.push_back(row.first.value());
      defaults.push_back(row.defaults.value());
    }
    if (!specs.empty()) {
      Delete("drover_specs WHERE first_job = ANY ($1)", "length(specs)",
             {specs});
      Delete(
          "drover_defaults AS batch WHERE first_job = ANY ($1)"
          " AND first_job IS DISTINCT FROM (SELECT defaults FROM drover_specs"
          " WHERE first_job >= batch.first_job ORDER BY first_job LIMIT 1)",
          "length(spec)", {defaults});
    }
    for (const ChangeId change : rows.removed_details)
      details.push_back(change.value());
    if (!details.empty())
      Delete("drover_details WHERE change = ANY ($1)", "length(details)",
             {details});
    for (const auto& [first, last, end_attempt] : rows.removed_output) {
      Delete(
          "drover_output WHERE job BETWEEN $1 AND $2"
          " AND (job < $2 OR attempt < $3)",
          "length(data) + length(marks)",
          {first.value(), last.value(), int64_t{end_attempt}});
    }
    if (rows.head.horizon != horizon)
      Delete("drover_events WHERE last_change <= $1", "length(log)",
             {rows.head.horizon.value()});
  }

  std::vector<Statement> statements_ = BeginWriting(kLongLimit);
  int64_t added_bytes_ = 0;
};

}  // namespace

std::vector<Statement> WriteStatements(const Rows& rows, ChangeId horizon) {
  return TransactionBuilder().Build(rows, horizon);
}

}  // namespace drover::postgres
