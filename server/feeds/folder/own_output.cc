#include "server/feeds/folder/own_output.h"

#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "client/base/status_macros.h"
#include "server/log/log.h"

namespace drover::feeds {
namespace {

// The clock that the kernel uses for file times may be a tick behind.
constexpr std::chrono::milliseconds kFileClockLag{10};
// How many times a suspected loop may repeat before it is stopped.
constexpr int kMaxLoopRounds = 3;

// Tells whether a job was running at a given time. It asks the master once for
// each job.
class JobRunTimes {
 public:
  explicit JobRunTimes(const BlockingMasterClient& master) : master_(master) {}

  absl::StatusOr<bool> RanAt(JobId id, WallTime time) {
    if (!spans_.contains(id)) {
      DROVER_ASSIGN_OR_RETURN(const v1::Job job, master_.Get(id));
      Span& span = spans_[id];
      if (job.attempts().empty()) return false;
      span.start = FromProto(job.attempts(0).start_time()) - kFileClockLag;
      if (job.state() != v1::Job::STARTED && job.state() != v1::Job::STUCK) {
        span.end = FromProto(job.update_time());
      }
    }
    const Span& span = spans_[id];
    return time >= span.start && time <= span.end;
  }

 private:
  struct Span {
    WallTime start = WallTime::max();
    WallTime end = WallTime::max();
  };

  const BlockingMasterClient& master_;
  std::map<JobId, Span> spans_;
};

// Whether `source` is another item, which was submitted before `item` changed.
bool MayBeOutputOf(const ItemState& item, const ItemState& source) {
  return &item != &source && item.seen->change_time + kFileClockLag >=
                                 FromMicros(source.record->submit_time_us());
}

bool HasUnfinishedJob(const ItemState& item) {
  return item.job && !item.final_state;
}

std::string LastPartOf(const std::string& name) {
  return name.substr(name.rfind('/') + 1);
}

// An index, by the stem of their file names, of the items that have jobs. They
// are the possible sources of other items.
class SourceItems {
 public:
  explicit SourceItems(FolderState& state) {
    for (const auto& [name, entry] : state.entries()) {
      if (!entry.job) continue;
      const std::string stem = StemOf(LastPartOf(name));
      stem_lengths_.insert(stem.size());
      by_stem_[stem].push_back(&entry);
    }
  }

  // Returns the item's generation: 0 if it has no source, or else one more than
  // the highest among its sources. A source is an item whose stem occurs in
  // this item's name, and whose job was running when this item changed.
  absl::StatusOr<int32_t> GenerationOf(const FolderState::Item& item,
                                       JobRunTimes& runs) const {
    const std::string name = LastPartOf(item.first);
    const WallTime changed = item.second.seen->change_time;
    int32_t generation = 0;
    for (const size_t length : stem_lengths_) {
      for (size_t at = 0; at + length <= name.size(); ++at) {
        const auto found = by_stem_.find(name.substr(at, length));
        if (found == by_stem_.end()) continue;
        for (const ItemState* source : found->second) {
          const record::FolderItem& record = *source->record;
          if (record.generation() < generation) continue;
          if (!MayBeOutputOf(item.second, *source)) continue;
          DROVER_ASSIGN_OR_RETURN(const bool ran,
                                  runs.RanAt(source->job, changed));
          if (ran) generation = record.generation() + 1;
        }
      }
    }
    return generation;
  }

 private:
  std::set<size_t> stem_lengths_;
  absl::flat_hash_map<std::string, std::vector<const ItemState*>> by_stem_;
};

void SetAside(const char* why, FolderState::Item& item, FolderState& state) {
  ItemState& entry = item.second;
  Log(LogLevel::kWarn,
      "taken for a job's own output, and left alone; touch it to have it run",
      {{"feed", state.feed()}, {"item", item.first}, {"why", why}});
  entry.record.emplace().set_version(entry.seen->version);
  entry.record->set_set_aside(true);
  entry.job = {};
  entry.final_state.reset();
  state.Save(item);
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

absl::Status StopLoops(FolderState& state) {
  JobRunTimes runs(state.master());
  std::optional<SourceItems> sources;
  for (FolderState::Item& item : state.entries()) {
    ItemState& entry = item.second;
    if (!entry.is_new() || entry.seen->generation) continue;
    if (!sources) sources.emplace(state);
    DROVER_ASSIGN_OR_RETURN(entry.seen->generation,
                            sources->GenerationOf(item, runs));
  }
  for (FolderState::Item& item : state.entries()) {
    ItemState& entry = item.second;
    // `rewrites` counts the consecutive jobs that have changed their own item.
    if (entry.final_state && !entry.is_new()) entry.record->clear_rewrites();
    if (!entry.is_new() || HasUnfinishedJob(entry)) continue;
    if (entry.final_state) {
      DROVER_ASSIGN_OR_RETURN(const bool by_own_job,
                              runs.RanAt(entry.job, entry.seen->change_time));
      entry.record->set_rewrites(by_own_job ? entry.record->rewrites() + 1 : 0);
    }
    if (entry.final_state && entry.record->rewrites() >= kMaxLoopRounds) {
      SetAside("it changes whenever its job runs", item, state);
    } else if (entry.seen->generation >= kMaxLoopRounds) {
      SetAside("it seems to be the output of the output of an output", item,
               state);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<const ItemState*>> SetAsideSameStemOutput(
    FolderState& state) {
  JobRunTimes runs(state.master());
  absl::flat_hash_map<std::string, std::vector<const ItemState*>> sources;
  for (const auto& [name, entry] : state.entries()) {
    if (entry.job) sources[StemOf(name)].push_back(&entry);
  }
  std::set<const ItemState*> undecided;
  std::vector<FolderState::Item*> outputs;
  for (FolderState::Item& item : state.entries()) {
    const ItemState& entry = item.second;
    if (!entry.is_new() || HasUnfinishedJob(entry)) continue;
    const WallTime changed = entry.seen->change_time;
    bool is_output = false;
    for (const std::string& stem : SourceStemsOf(item.first)) {
      const auto found = sources.find(stem);
      if (found == sources.end()) continue;
      for (const ItemState* source : found->second) {
        if (is_output || !MayBeOutputOf(entry, *source)) continue;
        if (!source->final_state) {
          undecided.insert(&entry);
          continue;
        }
        DROVER_ASSIGN_OR_RETURN(is_output, runs.RanAt(source->job, changed));
      }
    }
    if (is_output) outputs.push_back(&item);
  }
  for (FolderState::Item* item : outputs) {
    SetAside("it changed while the job of a namesake ran", *item, state);
  }
  return undecided;
}

}  // namespace drover::feeds
