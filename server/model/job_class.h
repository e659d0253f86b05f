// The fields of a job's spec that scheduling depends on.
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
#include "server/model/size.h"

namespace drover {

// The policy fields that are set at one level: a job, a task, a queue or the
// server. JobSpec in job.proto explains each field.
struct PolicyChoices {
  // A level that sets either of these two overrides both of the levels below.
  std::optional<Duration> stuck_after;
  std::optional<bool> stuck_when_overdue;
  std::optional<Duration> stall_after;
  std::optional<Duration> timeout;
  std::optional<v1::JobSpec::StuckAction> on_stuck;
  std::optional<std::string> on_stuck_task;
  std::optional<int32_t> max_attempts;
  std::optional<Duration> retry_backoff;
  std::optional<int64_t> keep_output_bytes;
  std::optional<int64_t> millicpus;
  std::optional<int64_t> memory_bytes;
  std::optional<int32_t> gpus;

  auto operator<=>(const PolicyChoices&) const = default;
};

// The policy that applies to a job: the choices of all levels, combined.
struct Policy {
  Duration stuck_after{0};
  bool stuck_when_overdue = false;
  Duration stall_after = std::chrono::minutes(5);
  Duration timeout{0};
  v1::JobSpec::StuckAction on_stuck = v1::JobSpec::DETACH;
  std::string on_stuck_task;
  int32_t max_attempts = 1;
  Duration retry_backoff = std::chrono::seconds(1);
  int64_t keep_output_bytes = kDefaultKeptOutputBytes;
  Size size = kOneSlot;
  // Whether any level has said how many CPUs the job needs.
  bool names_cpus = false;

  void Override(const PolicyChoices& choices);
};

// Jobs that differ only in their arguments, payloads and labels share one
// JobClass, which keeps a queued job small in memory.
struct JobClass {
  std::string queue;
  // The task's name, or empty for a command.
  std::string task;
  int32_t priority = 0;
  // The names are sorted and distinct.
  std::vector<std::string> resources;
  std::map<std::string, std::string> worker_labels;
  bool at_most_once = false;
  Duration repeat_after{0};
  // Whether the job runs the probe task of a quarantined resource. `resources`
  // then names only that resource.
  bool is_probe_task = false;
  PolicyChoices choices;
  // The name of the job's attachment, or empty.
  std::string attachment;
  // How many of the attachment's jobs may run at once, or 0 for any number.
  int32_t client_limit = 0;
  // Whether the attached client reads all of the job's output, and whether it
  // supplies the job's standard input.
  bool client_reads_output = false;
  bool client_has_input = false;
  // Whether the job needs a worker whose offer has `manages_streams`.
  bool needs_managed_streams = false;
  // See JobSpec.confined.
  bool confined = false;
  // The key that the job's environment is encrypted with, if it has one. A
  // batch's jobs and its defaults always use the same key.
  KeyId key;
  // For a command, the result of ProgramOf.
  std::string program;
  // The suspects that workers have found the job to name, sorted and distinct.
  // They are no part of the spec: the scheduler moves a job to a class that has
  // them. A class that has `resources` has none.
  std::vector<std::string> suspects;

  // Estimates the memory that this class takes.
  size_t Bytes() const;

  auto operator<=>(const JobClass&) const = default;
};

JobClass JobClassOf(const v1::JobSpec& spec, const v1::JobSpec& defaults);

}  // namespace drover
