// The limits that a user can reach. The server enforces them, and clients split
// their requests to fit. Keep docs/limits.md in line with this file.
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
// The memory that the job classes and unique keys of unfinished jobs may take.
inline constexpr size_t kMaxDistinctBytes = 2048 * kMiB;

inline constexpr int kMaxDependenciesPerJob = 100'000;
inline constexpr int64_t kMaxDependenciesPerSchedule = 1'000'000;
// The total number of dependencies of all jobs that are waiting for any.
inline constexpr int64_t kMaxAwaitedDependencies = 10'000'000;
// The total number of jobs that running jobs wait for and lend their CPUs to.
inline constexpr int64_t kMaxLentToJobs = 10'000'000;
// How many dependants one Reschedule runs again with the jobs that it names.
inline constexpr size_t kMaxRescheduledDependants = 1'000'000;
inline constexpr size_t kMaxUniqueKeyBytes = 4096;
inline constexpr size_t kMaxPausedQueues = 10'000;
// How many resources may have hangs counted against them while they are neither
// in use nor configured.
inline constexpr size_t kMaxIdleResourcesWithHangs = 10'000;
// How many suspects the workers are told of, and how many a job is held for.
inline constexpr size_t kMaxSuspectsSent = 256;
inline constexpr size_t kMaxSuspectsPerJob = 8;
// How many kinds of job have their run times kept.
inline constexpr size_t kMaxLearnedKinds = 10'000;

inline constexpr size_t kMaxSavedStatesPerCall = 100'000;
inline constexpr size_t kMaxSavedStateKeyBytes = 8192;
inline constexpr size_t kMaxSavedStateValueBytes = kMiB;

inline constexpr size_t kMaxRequestIdBytes = 128;
inline constexpr std::chrono::hours kRequestIdLifetime{24};

// The length of a label key, or the name of a queue, task, resource or worker.
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxLabelValueBytes = 4096;
inline constexpr int kMaxLabels = 64;
// The total size of the keys and values in `worker_labels`. It is small because
// each job of a batch may get its own copy.
inline constexpr size_t kMaxWorkerLabelsBytes = 4096;
inline constexpr int kMaxResourcesPerJob = 16;
inline constexpr int kMaxAttempts = 1'000'000;
inline constexpr std::chrono::hours kMaxDuration{24 * 365 * 100};

inline constexpr size_t kMaxFailureMessageBytes = 4096;
inline constexpr size_t kMaxProgressNoteBytes = 1024;

// How much the store keeps of each output stream of each attempt.
inline constexpr int64_t kDefaultKeptOutputBytes = 16 * kMiB;
inline constexpr int64_t kMaxKeptOutputBytes = int64_t{1} << 40;
// How much of the end of an output stream a worker's spool holds.
inline constexpr int64_t kMaxOutputTailBytes = 8 * kMiB;
// How much output an attached client gets from one ReadOutput call. Its next
// call acknowledges that output.
inline constexpr int64_t kOutputBytesPerCall = 4 * kMiB;
inline constexpr size_t kMaxInputPieceBytes = kMiB;

inline constexpr size_t kMaxAttachments = 100'000;
inline constexpr size_t kMaxRangesPerAttachment = 100'000;

inline constexpr int kMaxSlots = 4096;

// How many times a job runs again after its attempt is interrupted, as by the
// loss of its worker.
inline constexpr int kMaxInterruptions = 3;

// The limits of what a job may ask for, and of what a worker may offer.
inline constexpr double kMinCpus = 0.01;
inline constexpr double kMaxCpus = 4096;
inline constexpr int64_t kMaxMemoryBytes = int64_t{1} << 50;
inline constexpr int32_t kMaxGpus = 1024;

}  // namespace drover
