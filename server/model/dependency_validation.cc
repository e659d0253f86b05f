#include "server/model/dependency_validation.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "client/base/limits.h"

namespace drover {
namespace {

// A job on the current path of the depth-first search, and how many of its
// dependencies have been followed.
struct PathStep {
  int index = 0;
  int tried = 0;
};

struct Node {
  enum class Mark : uint8_t { kUnseen, kOnPath, kClear };

  // The index of the batch's first job with the same unique key. A later job
  // with that key is a duplicate, so a dependency on it means the first.
  int first = 0;
  std::span<const int32_t> dependency_indexes;
  Mark mark = Mark::kUnseen;
};

std::vector<Node> GraphOf(const Submission& submission) {
  std::vector<Node> nodes(submission.jobs.size());
  for (int i = 0; i < std::ssize(nodes); ++i) nodes[i].first = i;
  absl::flat_hash_map<std::string, int> by_key;
  for (const Submission::Relations& relations : submission.relations) {
    Node& node = nodes[relations.index];
    node.dependency_indexes = relations.dependency_indexes;
    if (!relations.unique_key.empty())
      node.first = by_key.try_emplace(relations.unique_key, relations.index)
                       .first->second;
  }
  return nodes;
}

// Whether the job depends on itself or a later job. A cycle needs such a job.
bool DependsOnLaterJob(const Submission::Relations& relations) {
  return std::ranges::any_of(relations.dependency_indexes, [&](int index) {
    return index >= relations.index;
  });
}

// `again` is the index of the job that the search has reached a second time.
absl::Status CycleError(const std::vector<PathStep>& path, int again) {
  constexpr int kMaxShown = 8;
  const auto first = std::ranges::find(path, again, &PathStep::index);
  std::string cycle;
  for (auto step = first; step != path.end() && step - first < kMaxShown;
       ++step)
    absl::StrAppend(&cycle, step->index, " -> ");
  return absl::InvalidArgumentError(
      absl::StrCat("jobs[", again, "].depends_on_index makes a cycle: ", cycle,
                   path.end() - first > kMaxShown ? "... -> " : "", again));
}

}  // namespace

absl::Status ValidateDependencies(int index, int batch_size,
                                  const v1::JobSpec& spec,
                                  const v1::JobSpec& defaults, int64_t& total) {
  const int count = defaults.depends_on_size() + spec.depends_on_size() +
                    spec.depends_on_index_size();
  if (count > kMaxDependenciesPerJob) {
    return absl::InvalidArgumentError(absl::StrCat(
        "jobs[", index, "] has ", count, " dependencies; the limit is ",
        kMaxDependenciesPerJob, " a job"));
  }
  for (const int other : spec.depends_on_index()) {
    if (other < 0 || other >= batch_size) {
      return absl::InvalidArgumentError(
          absl::StrCat("jobs[", index, "].depends_on_index has ", other,
                       ", which is not an index in the batch"));
    }
  }
  total += count;
  if (total > kMaxDependenciesPerSchedule) {
    return absl::ResourceExhaustedError(
        absl::StrCat("jobs up to jobs[", index, "] have ", total,
                     " dependencies; the limit is ",
                     kMaxDependenciesPerSchedule, " a Schedule"));
  }
  return absl::OkStatus();
}

absl::Status RefuseCycles(const Submission& submission) {
  using enum Node::Mark;
  if (std::ranges::none_of(submission.relations, DependsOnLaterJob))
    return absl::OkStatus();
  std::vector<Node> nodes = GraphOf(submission);
  std::vector<PathStep> path;
  for (int start = 0; start < std::ssize(nodes); ++start) {
    if (nodes[start].mark == kUnseen) path.push_back({start});
    while (!path.empty()) {
      PathStep& step = path.back();
      Node& node = nodes[step.index];
      if (step.tried == std::ssize(node.dependency_indexes)) {
        node.mark = kClear;
        path.pop_back();
        continue;
      }
      node.mark = kOnPath;
      const int next = nodes[node.dependency_indexes[step.tried++]].first;
      if (nodes[next].mark == kOnPath) return CycleError(path, next);
      if (nodes[next].mark == kUnseen) path.push_back({next});
    }
  }
  return absl::OkStatus();
}

}  // namespace drover
