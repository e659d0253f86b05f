// The limits that clients can meet. docs/limits.md states each.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace drover {

inline constexpr size_t kMiB = size_t{1} << 20;

inline constexpr int kMaxJobsPerSchedule = 10'000;
inline constexpr size_t kMaxScheduleBytes = 32 * kMiB;
inline constexpr size_t kMaxJobBytes = kMiB;
inline constexpr size_t kMaxResultBytes = kMiB;
inline constexpr int kMaxIdsPerCall = 100'000;
inline constexpr int64_t kMaxUnfinishedJobs = 10'000'000;
// Of memory for those jobs' distinct profiles and their unique keys.
inline constexpr size_t kMaxDistinctBytes = 2048 * kMiB;

inline constexpr int kMaxDependenciesPerJob = 100'000;
inline constexpr int64_t kMaxDependenciesPerSchedule = 1'000'000;
// Of all the jobs that wait for theirs.
inline constexpr int64_t kMaxAwaitedDependencies = 10'000'000;
// Along with the jobs of one Reschedule.
inline constexpr size_t kMaxRevivedDependants = 1'000'000;
inline constexpr size_t kMaxUniqueKeyBytes = 4096;
inline constexpr size_t kMaxPausedQueues = 10'000;
// That have hangs counted against them, and are neither held nor configured.
inline constexpr size_t kMaxSuspectResources = 10'000;

inline constexpr size_t kMaxSavedStatesPerCall = 100'000;
inline constexpr size_t kMaxSavedStateKeyBytes = 8192;
inline constexpr size_t kMaxSavedStateValueBytes = kMiB;

inline constexpr size_t kMaxRequestIdBytes = 128;
inline constexpr std::chrono::hours kRequestIdLifetime{24};

// Of a queue, task, resource, worker or label key.
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxLabelValueBytes = 4096;
inline constexpr int kMaxLabels = 64;
// Of all their keys and values, which each job of a batch may get a copy of.
inline constexpr size_t kMaxWorkerLabelsBytes = 4096;
inline constexpr int kMaxResourcesPerJob = 16;
inline constexpr int kMaxAttempts = 1'000'000;
inline constexpr std::chrono::hours kMaxDuration{24 * 365 * 100};

inline constexpr size_t kMaxFailureMessageBytes = 4096;
inline constexpr size_t kMaxProgressNoteBytes = 1024;

// Of each stream of each attempt.
inline constexpr int64_t kDefaultKeptOutputBytes = 16 * kMiB;
inline constexpr int64_t kMaxKeptOutputBytes = int64_t{1} << 40;
// A worker's spool holds this much of the end of a stream.
inline constexpr int64_t kMaxOutputTailBytes = 8 * kMiB;
// How much an attached reader gets before it must acknowledge.
inline constexpr int64_t kOutputBytesPerCall = 4 * kMiB;
inline constexpr size_t kMaxInputPieceBytes = kMiB;

inline constexpr size_t kMaxAttachments = 100'000;
inline constexpr size_t kMaxRangesPerAttachment = 100'000;

inline constexpr int kMaxSlots = 4096;

// An interrupted job runs again this many times.
inline constexpr int kMaxInterruptions = 3;

}  // namespace drover
