#include "server/store/memory/memory_store.h"

#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <shared_mutex>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "client/base/mutex.h"
#include "server/store/errors.h"

namespace drover {
namespace {

struct Tables {
  struct Page {
    std::string log;
    int32_t open = 0;
    uint32_t states = 0;
  };

  StoreHead head;
  // The total size of the stored strings, except for requests and entries.
  int64_t bytes = 0;
  absl::btree_map<JobId, SpecRow> specs;
  absl::btree_map<JobId, std::string> defaults;
  absl::btree_map<PageId, Page> pages;
  absl::btree_map<ChangeId, std::string> events;
  absl::btree_map<ChangeId, std::string> details;
  absl::flat_hash_map<std::string, RequestRow> requests;
  std::deque<std::pair<WallTime, std::string>> requests_by_age;
  std::map<EntryKind, std::map<std::string, std::string>> entries;
  std::map<OutputKey, std::map<int64_t, OutputChunk>> output;
};

template <typename Map>
const Map::mapped_type& ValueOrEmpty(const Map& map,
                                     const typename Map::key_type& key) {
  static const auto* const kEmpty = new Map::mapped_type;
  const auto found = map.find(key);
  return found == map.end() ? *kEmpty : found->second;
}

// Reads the tables in place. It holds the store's lock in shared mode for its
// whole lifetime, which keeps writers out.
class MemorySnapshot final : public Snapshot {
 public:
  MemorySnapshot(std::shared_mutex& mutex, const Tables& tables)
      : lock_(mutex), tables_(tables) {}

  const StoreHead& head() const override { return tables_.head; }

  absl::StatusOr<int64_t> Bytes() override { return tables_.bytes; }

  absl::StatusOr<SpecRow> Specs(JobId job) override {
    const auto after = tables_.specs.upper_bound(job);
    return after == tables_.specs.begin() ? SpecRow()
                                          : std::prev(after)->second;
  }

  absl::StatusOr<std::string> Defaults(JobId first) override {
    return ValueOrEmpty(tables_.defaults, first);
  }

  absl::StatusOr<std::string> Page(PageId page) override {
    return ValueOrEmpty(tables_.pages, page).log;
  }

  absl::StatusOr<std::vector<PageRow>> Pages(const PageQuery& query) override {
    std::vector<PageRow> rows;
    const auto collect = [&](auto next, const auto& end) {
      for (; next != end && std::ssize(rows) < query.limit; ++next) {
        const auto& [id, page] = *next;
        if ((query.open && page.open > 0) ||
            (page.states & query.states) != 0) {
          rows.push_back({id, page.log});
        }
      }
    };
    const auto& pages = tables_.pages;
    if (query.descending) {
      collect(std::make_reverse_iterator(pages.upper_bound(query.from)),
              std::make_reverse_iterator(pages.lower_bound(query.last())));
    } else {
      collect(pages.lower_bound(query.from), pages.upper_bound(query.last()));
    }
    return rows;
  }

  absl::StatusOr<ChangeRow> Events(ChangeId after) override {
    const auto row = tables_.events.upper_bound(after);
    return row == tables_.events.end() ? ChangeRow()
                                       : ChangeRow{row->first, row->second};
  }

  absl::StatusOr<std::string> Details(ChangeId change) override {
    return ValueOrEmpty(tables_.details, change);
  }

  absl::StatusOr<std::optional<RequestRow>> Request(
      const std::string& id) override {
    const auto request = tables_.requests.find(id);
    return request == tables_.requests.end() ? std::nullopt
                                             : std::optional(request->second);
  }

  absl::StatusOr<std::string> Entry(EntryKind kind,
                                    const std::string& key) override {
    return ValueOrEmpty(ValueOrEmpty(tables_.entries, kind), key);
  }

  absl::StatusOr<std::vector<EntryRow>> Entries(EntryKind kind,
                                                const std::string& from,
                                                const std::string& to,
                                                size_t limit) override {
    const auto& entries = ValueOrEmpty(tables_.entries, kind);
    std::vector<EntryRow> rows;
    for (auto next = entries.lower_bound(from);
         next != entries.end() && (to.empty() || next->first < to) &&
         rows.size() < limit;
         ++next) {
      rows.push_back({next->first, next->second});
    }
    return rows;
  }

  absl::StatusOr<std::vector<OutputChunk>> Output(
      const OutputKey& key, int64_t offset, size_t enough_bytes) override {
    const auto& stream = ValueOrEmpty(tables_.output, key);
    auto next = stream.upper_bound(offset);
    if (next != stream.begin()) --next;
    std::vector<OutputChunk> chunks;
    for (size_t bytes = 0; next != stream.end() && bytes < enough_bytes;
         ++next) {
      if (next->first + std::ssize(next->second.data) <= offset) continue;
      bytes += chunks.emplace_back(next->second).data.size();
    }
    return chunks;
  }

 private:
  std::shared_lock<std::shared_mutex> lock_;
  const Tables& tables_;
};

class MemoryStore final : public Store {
 public:
  MemoryStore() { tables_.head.store_id = std::random_device()(); }

  absl::StatusOr<StoreHead> BeginEpoch() override {
    const std::unique_lock lock(mutex_);
    ++tables_.head.epoch;
    return tables_.head;
  }

  absl::Status Write(Rows rows) override {
    const MutexLock turn(turnstile_);
    const std::unique_lock lock(mutex_);
    if (rows.head.epoch != tables_.head.epoch) return StaleEpochError();
    tables_.head = rows.head;
    for (const auto& [first, defaults, specs] : rows.specs) {
      tables_.bytes += std::ssize(specs);
      tables_.specs[first] = {first, defaults, std::string(specs)};
    }
    for (const DefaultsRow& row : rows.defaults)
      Replace(tables_.defaults[row.first], std::string(row.spec));
    for (ChangeRow& row : rows.events)
      Replace(tables_.events[row.id], std::move(row.bytes));
    for (ChangeRow& row : rows.details)
      Replace(tables_.details[row.id], std::move(row.bytes));
    for (const PageWrite& write : rows.pages) WritePage(write);
    for (EntryWrite& write : rows.entries) {
      auto& entries = tables_.entries[write.kind];
      entries.erase(write.key);
      if (write.value) entries[write.key] = std::move(*write.value);
    }
    WriteRequests(rows);
    WriteOutput(rows);
    Remove(rows);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    const MutexLock turn(turnstile_);
    return std::make_unique<MemorySnapshot>(mutex_, tables_);
  }

 private:
  void Replace(std::string& stored, std::string value) {
    tables_.bytes += std::ssize(value) - std::ssize(stored);
    stored = std::move(value);
  }

  template <typename Map>
  void Erase(Map& map, const typename Map::key_type& key) {
    if (const auto row = map.extract(key))
      tables_.bytes -= std::ssize(row.mapped());
  }

  void WritePage(const PageWrite& write) {
    Tables::Page& page = tables_.pages[write.page];
    // Appending with += would leave spare capacity that is never freed.
    Replace(page.log,
            write.replace ? write.log : absl::StrCat(page.log, write.log));
    page.open += write.opened;
    page.states |= write.states;
    if (page.log.empty()) tables_.pages.erase(write.page);
  }

  void WriteRequests(const Rows& rows) {
    auto& by_age = tables_.requests_by_age;
    for (; !by_age.empty() && by_age.front().first < rows.requests_expire;
         by_age.pop_front()) {
      const auto old = tables_.requests.find(by_age.front().second);
      if (old != tables_.requests.end() &&
          old->second.time < rows.requests_expire) {
        tables_.requests.erase(old);
      }
    }
    for (const RequestRow& row : rows.requests) {
      tables_.requests[row.id] = row;
      by_age.emplace_back(row.time, row.id);
    }
  }

  static int64_t BytesOf(const OutputChunk& chunk) {
    return std::ssize(chunk.data) + std::ssize(chunk.marks);
  }

  void PutChunk(OutputChunk chunk) {
    OutputChunk& stored = tables_.output[chunk.key][chunk.offset];
    tables_.bytes += BytesOf(chunk) - BytesOf(stored);
    stored = std::move(chunk);
  }

  void WriteOutput(Rows& rows) {
    for (OutputChunk& chunk : rows.output) PutChunk(std::move(chunk));
    for (const OutputCut& cut : rows.cuts) {
      auto& stream = tables_.output[cut.key];
      auto next = stream.lower_bound(cut.from);
      while (next != stream.end() && next->first < cut.to) {
        OutputChunk chunk = std::move(stream.extract(next).mapped());
        tables_.bytes -= BytesOf(chunk);
        if (chunk.offset + std::ssize(chunk.data) > cut.to) {
          chunk.data.erase(0, cut.to - chunk.offset);
          chunk.offset = cut.to;
          PutChunk(std::move(chunk));
        }
        next = stream.lower_bound(cut.from);
      }
    }
  }

  void Remove(const Rows& rows) {
    for (const SpecRow& row : rows.removed_specs) {
      if (const auto gone = tables_.specs.extract(row.first))
        tables_.bytes -= std::ssize(gone.mapped().specs);
      // The defaults go with their batch's last row of specs.
      const auto next = tables_.specs.lower_bound(row.defaults);
      if (next == tables_.specs.end() || next->second.defaults != row.defaults)
        Erase(tables_.defaults, row.defaults);
    }
    for (const ChangeId change : rows.removed_details)
      Erase(tables_.details, change);
    for (const auto& [first, last, end_attempt] : rows.removed_output) {
      auto next = tables_.output.lower_bound({first});
      while (next != tables_.output.end() &&
             next->first < OutputKey{last, end_attempt}) {
        for (const auto& [offset, chunk] : next->second)
          tables_.bytes -= BytesOf(chunk);
        next = tables_.output.erase(next);
      }
    }
    auto& events = tables_.events;
    while (!events.empty() && events.begin()->first <= rows.head.horizon)
      Erase(events, ChangeId(events.begin()->first));
  }

  // Read and Write take this before `mutex_`. A writer holds it while it waits,
  // which keeps new readers out, so overlapping readers cannot starve writers.
  Mutex turnstile_;
  // Guards `tables_`. It is not an annotated Mutex, because several snapshots
  // hold it at once, each for its lifetime, which Clang cannot check.
  std::shared_mutex mutex_;
  Tables tables_;
};

}  // namespace

std::unique_ptr<Store> MakeMemoryStore() {
  return std::make_unique<MemoryStore>();
}

}  // namespace drover
