// Works out whether a job fits on a worker, keeps room for one that does not,
// and says in words what a job lacks.
#pragma once

#include <span>
#include <string>

#include "drover/v1/job.pb.h"
#include "server/model/ids.h"
#include "server/model/size.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// The first of a job's GPUs, memory and CPUs that `room` has too little of, and
// nothing else. It is all zeros if the job fits.
Size FirstLack(const Size& size, const Size& room);

// Keeps room on the worker from the jobs that come later in this step, for a
// job that does not fit in `room`. Returns false, and keeps nothing, if the job
// would not fit in `attainable` either.
//
// A job gathers its GPUs first, then its memory and last its CPUs. So jobs that
// do not compete for what it lacks go on, and it never loses what it has
// gathered.
bool KeepRoom(KnownWorker& worker, JobId id, const Size& size, const Size& room,
              const Size& attainable);

// Whether no job that asks for the same things as `size`, in whatever amounts,
// could start on the worker in this step or would keep more from others.
bool IsExhaustedFor(const KnownWorker& worker, const Size& size);

// A job's `waiting_for` and `waiting_detail`.
struct WaitReason {
  v1::Job::WaitingFor reason = v1::Job::SLOT;
  std::string detail;
  // As in Refusal.
  std::string subject;
};

// Explains why a job that may run on these workers has not been placed.
WaitReason ExplainLackOfRoom(JobId id, const Size& size,
                             std::span<const KnownWorker* const> workers);
// Describes the worker that a job needs, when each of these is too small.
// There must be at least one.
std::string ExplainTooLarge(const Size& size,
                            std::span<const KnownWorker* const> workers);

// The `waiting_detail` of a job that needs only a slot.
inline constexpr char kWaitsForSlot[] = "a free slot";

}  // namespace drover
