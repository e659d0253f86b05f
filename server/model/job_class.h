// The part of a job's spec that scheduling depends on.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/base/limits.h"
#include "client/base/time.h"
#include "drover/v1/job.pb.h"
#include "server/model/keyring.h"

namespace drover {

// What one level (a job, a task, a queue or the server) says. JobSpec explains
// the fields.
struct PolicyChoices {
  std::optional<Duration> stuck_after;
  std::optional<Duration> stall_after;
  std::optional<Duration> timeout;
  std::optional<v1::JobSpec::StuckAction> on_stuck;
  std::optional<std::string> on_stuck_task;
  std::optional<int32_t> max_attempts;
  std::optional<Duration> retry_backoff;
  std::optional<int64_t> keep_output_bytes;

  auto operator<=>(const PolicyChoices&) const = default;
};

// What holds for a job in the end.
struct Policy {
  Duration stuck_after{0};
  Duration stall_after = std::chrono::minutes(5);
  Duration timeout{0};
  v1::JobSpec::StuckAction on_stuck = v1::JobSpec::DETACH;
  std::string on_stuck_task;
  int32_t max_attempts = 1;
  Duration retry_backoff = std::chrono::seconds(1);
  int64_t keep_output_bytes = kDefaultKeptOutputBytes;

  void Override(const PolicyChoices& choices);
};

// Jobs that differ only in their arguments, payloads and labels share one
// profile, which is what keeps a queued job small in memory.
struct JobClass {
  std::string queue;
  // Empty for a command.
  std::string task;
  int32_t priority = 0;
  // Sorted, without repeats.
  std::vector<std::string> resources;
  std::map<std::string, std::string> worker_labels;
  bool at_most_once = false;
  Duration repeat_after{0};
  // It is a probe task's run, and `resources` is just the one that it tests.
  bool probe = false;
  PolicyChoices choices;
  // The name of its attachment, if it has one.
  std::string attachment;
  // Its attached client reads all of its output, and supplies its input.
  bool client_reads_output = false;
  bool client_has_input = false;
  // Only a worker that `manages_streams` can run it.
  bool needs_managed_streams = false;
  // What its environment is encrypted with, if it has one. A batch's jobs and
  // its defaults are always under one key.
  KeyId key;

  // Roughly the memory that it takes.
  size_t Bytes() const;

  auto operator<=>(const JobClass&) const = default;
};

JobClass JobClassOf(const v1::JobSpec& spec, const v1::JobSpec& defaults);

}  // namespace drover
