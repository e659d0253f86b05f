// Describes what jobs need of a worker, and what a worker has.
#pragma once

#include <cstdint>
#include <string>

#include "drover/v1/job.pb.h"
#include "drover/v1/worker.pb.h"

namespace drover::cli {

inline constexpr int64_t kMillicpusPerSlot = 1000;

// The size in the spec itself, without that of its task or queue.
v1::Size SizeAskedFor(const v1::JobSpec& spec);

// For example, "1 CPU" or "0.5 CPUs".
std::string CountCpus(int64_t millicpus);

// For example, "2 CPUs, 1.5 GiB of memory, 1 GPU".
std::string DescribeSize(const v1::Size& size);

// Returns the job's size, or "" if it takes just one slot. Of a finished job
// only SizeAskedFor is known.
std::string DescribeNeeds(const v1::Job& job);

// Names the jobs that this one waits for while it runs, or returns "".
std::string DescribeAwaitedJobs(const v1::Job& job);

// Says what a confined job may not do, or returns "" for another job.
std::string DescribeJobConfinement(const v1::Job& job);

// For example, "reserved: 1.5 of 4 CPUs, 512 MiB of 8 GiB of memory, no GPUs".
// This and the next return "" if the worker has not reported its capacity.
std::string DescribeReserved(const v1::Worker& worker);

// Says how the worker enforces memory limits and confines jobs.
std::string DescribeEnforcement(const v1::Worker& worker);

}  // namespace drover::cli
