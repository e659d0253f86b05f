#include "server/model/pipeline.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "server/model/limits.h"
#include "server/model/spec.h"

namespace drover {
namespace {

// A job on the path of the search, and how many of its places it has tried.
struct PathStep {
  int place = 0;
  int tried = 0;
};

// For each place, the first one with the same key: the job that it stands for.
std::vector<int> FirstsOfTheirKeys(const v1::ScheduleRequest& request) {
  absl::flat_hash_map<std::string, int> by_key;
  std::vector<int> firsts(request.jobs_size());
  for (int i = 0; i < request.jobs_size(); ++i) {
    const std::string& key = UniqueKeyOf(request.jobs(i), request.defaults());
    firsts[i] = key.empty() ? i : by_key.try_emplace(key, i).first->second;
  }
  return firsts;
}

absl::Status CycleError(const std::vector<PathStep>& path, int again) {
  constexpr int kMaxShown = 8;
  const auto first = std::ranges::find(path, again, &PathStep::place);
  std::string cycle;
  for (auto step = first; step != path.end() && step - first < kMaxShown;
       ++step)
    absl::StrAppend(&cycle, step->place, " -> ");
  return absl::InvalidArgumentError(
      absl::StrCat("jobs[", again, "].depends_on_index makes a cycle: ", cycle,
                   path.end() - first > kMaxShown ? "... -> " : "", again));
}

absl::Status RefuseCycles(const v1::ScheduleRequest& request) {
  enum class Mark : uint8_t { kUnseen, kOnPath, kClear };
  const std::vector<int> firsts = FirstsOfTheirKeys(request);
  std::vector<Mark> marks(firsts.size(), Mark::kUnseen);
  std::vector<PathStep> path;
  for (int start = 0; start < request.jobs_size(); ++start) {
    if (marks[start] == Mark::kUnseen) path.push_back({start});
    while (!path.empty()) {
      PathStep& step = path.back();
      const auto& places = request.jobs(step.place).depends_on_index();
      if (step.tried == places.size()) {
        marks[step.place] = Mark::kClear;
        path.pop_back();
        continue;
      }
      marks[step.place] = Mark::kOnPath;
      const int next = firsts[places[step.tried++]];
      if (marks[next] == Mark::kOnPath) return CycleError(path, next);
      if (marks[next] == Mark::kUnseen) path.push_back({next});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateDependencies(const v1::ScheduleRequest& request) {
  if (!request.defaults().depends_on_index().empty()) {
    return absl::InvalidArgumentError(
        "defaults.depends_on_index is set, which would make a job depend on "
        "itself");
  }
  int64_t total = 0;
  bool looks_ahead = false;
  for (int i = 0; i < request.jobs_size(); ++i) {
    const v1::JobSpec& spec = request.jobs(i);
    const int count = request.defaults().depends_on_size() +
                      spec.depends_on_size() + spec.depends_on_index_size();
    if (count > kMaxDependenciesPerJob) {
      return absl::InvalidArgumentError(absl::StrCat(
          "jobs[", i, "] has ", count, " dependencies; the limit is ",
          kMaxDependenciesPerJob, " a job"));
    }
    total += count;
    for (const int place : spec.depends_on_index()) {
      if (place < 0 || place >= request.jobs_size()) {
        return absl::InvalidArgumentError(
            absl::StrCat("jobs[", i, "].depends_on_index has ", place,
                         ", which is not a place in the batch"));
      }
      looks_ahead = looks_ahead || place >= i;
    }
  }
  if (total > kMaxDependenciesPerSchedule) {
    return absl::ResourceExhaustedError(
        absl::StrCat("jobs have ", total, " dependencies; the limit is ",
                     kMaxDependenciesPerSchedule, " a Schedule"));
  }
  return looks_ahead ? RefuseCycles(request) : absl::OkStatus();
}

}  // namespace drover
