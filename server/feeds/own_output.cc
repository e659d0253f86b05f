#include "server/feeds/own_output.h"

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "server/log/log.h"
#include "server/model/propagate.h"

namespace drover::feeds {
namespace {

// The kernel stamps files by a clock that may be a tick behind.
constexpr std::chrono::milliseconds kFileClockLag{10};
constexpr int kMostRewrites = 3;

absl::StatusOr<bool> RanAt(JobId id, WallTime time, const Desk& desk) {
  DROVER_ASSIGN_OR_RETURN(const v1::Job job, desk.Get(id));
  return !job.attempts().empty() &&
         time >= FromProto(job.attempts(0).start_time()) - kFileClockLag &&
         time <= FromProto(job.update_time());
}

void SetAside(const std::string& feed, JobId writer, Ledger::Item& item,
              Ledger& ledger) {
  Entry& entry = item.second;
  Log(LogLevel::kWarn,
      "taken for a job's own output, and left alone; touch it to have it run",
      {{"feed", feed}, {"item", item.first}, {"job", writer.value()}});
  entry.record.emplace().set_version(entry.seen->version);
  entry.job = {};
  entry.outcome.reset();
  ledger.Save(item);
}

}  // namespace

std::string StemOf(const std::string& name) {
  const size_t dot = name.find_last_of("./");
  const bool has_extension = dot != name.npos && name[dot] == '.' &&
                             absl::ascii_isalpha(name[dot + 1]);
  return has_extension ? name.substr(0, dot) : name;
}

std::vector<std::string> SourceStemsOf(const std::string& name) {
  std::vector<std::string> stems = {name};
  while (StemOf(stems.back()) != stems.back()) {
    stems.push_back(StemOf(stems.back()));
  }
  return stems;
}

absl::StatusOr<std::set<const Entry*>> SetOwnOutputAside(
    const std::string& feed, Ledger& ledger, const Desk& desk) {
  absl::flat_hash_map<std::string, std::vector<const Entry*>> sources;
  for (const auto& [name, entry] : ledger.entries()) {
    if (entry.job) sources[StemOf(name)].push_back(&entry);
  }
  std::set<const Entry*> undecided;
  std::vector<std::pair<Ledger::Item*, JobId>> outputs;
  for (Ledger::Item& item : ledger.entries()) {
    Entry& entry = item.second;
    if (entry.outcome && !entry.is_new()) entry.record->clear_rewrites();
    if (!entry.is_new()) continue;
    const WallTime changed = entry.seen->change_time;
    if (entry.outcome) {
      DROVER_ASSIGN_OR_RETURN(const bool own, RanAt(entry.job, changed, desk));
      entry.record->set_rewrites(own ? entry.record->rewrites() + 1 : 0);
      if (entry.record->rewrites() >= kMostRewrites) {
        outputs.emplace_back(&item, entry.job);
        continue;
      }
    }
    if (entry.job && !entry.outcome) continue;

    JobId writer;
    for (const std::string& stem : SourceStemsOf(item.first)) {
      const auto found = sources.find(stem);
      if (found == sources.end()) continue;
      for (const Entry* source : found->second) {
        if (source == &entry || writer ||
            changed + kFileClockLag <
                FromMicros(source->record->submit_time())) {
          continue;
        }
        if (!source->outcome) {
          undecided.insert(&entry);
          continue;
        }
        DROVER_ASSIGN_OR_RETURN(const bool ran,
                                RanAt(source->job, changed, desk));
        if (ran) writer = source->job;
      }
    }
    if (writer) outputs.emplace_back(&item, writer);
  }
  for (const auto& [item, writer] : outputs) {
    SetAside(feed, writer, *item, ledger);
  }
  return undecided;
}

}  // namespace drover::feeds
