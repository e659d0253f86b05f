#include "server/scheduler/room.h"

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "client/base/quantities.h"

namespace drover {
namespace {

// How much of the job's GPUs, memory and CPUs `room` has. The greater value
// comes closer to fitting the job.
auto Closeness(const Size& size, const Size& room) {
  return std::tuple(
      std::clamp<int64_t>(room.gpus, 0, size.gpus),
      std::clamp<int64_t>(room.memory_bytes, 0, size.memory_bytes),
      std::clamp<int64_t>(room.millicpus, 0, size.millicpus));
}

// The reservation that leaves no room for a job that would fit, or null.
const Reservation* FindObstacle(const KnownWorker& worker, JobId id,
                                const Size& size) {
  Size room = worker.Free();
  const Size needed = worker.SizeToAssign(size);
  if (!needed.FitsIn(room)) return nullptr;
  for (const Reservation& reservation : worker.reservations) {
    if (reservation.job == id) continue;
    room -= reservation.kept;
    if (!needed.FitsIn(room)) return &reservation;
  }
  return nullptr;
}

// The clause that says how much `holders` have of what the job lacks, if any.
std::string DescribeHolders(const char* holders, const Size& held,
                            const Size& lack) {
  if (lack.gpus > 0 && held.gpus > 0)
    return absl::StrCat("; ", holders, " keep ", held.gpus, " of its GPUs");
  if (lack.memory_bytes == 0 || held.memory_bytes == 0) return "";
  return absl::StrCat("; ", holders, " keep ", FormatSize(held.memory_bytes),
                      " of its memory");
}

}  // namespace

Size FirstLack(const Size& size, const Size& room) {
  for (const Size& part :
       {Size{.gpus = size.gpus}, Size{.memory_bytes = size.memory_bytes},
        Size{.millicpus = size.millicpus}}) {
    if (!part.FitsIn(room)) return part;
  }
  return {};
}

bool KeepRoom(KnownWorker& worker, JobId id, const Size& size, const Size& room,
              const Size& attainable) {
  // A job of one slot waits for the next, even if all are stuck for now.
  if (size != kOneSlot && !size.FitsIn(attainable)) return false;
  const bool has_one =
      std::ranges::count(worker.reservations, id, &Reservation::job) > 0;
  // Once CPUs are kept, no later job can start at all.
  if (has_one || worker.kept.millicpus > 0) return true;
  const Size lack = FirstLack(size, room);
  Size kept = size;
  if (lack.gpus > 0) kept.memory_bytes = 0;
  if (lack.gpus > 0 || lack.memory_bytes > 0) kept.millicpus = 0;
  worker.reservations.push_back({id, size, kept});
  worker.kept += kept;
  return true;
}

bool IsExhaustedFor(const KnownWorker& worker, const Size& size) {
  if (worker.kept.millicpus > 0) return true;
  const Size room = worker.Free() - worker.kept;
  if (size.gpus > 0) return room.gpus <= 0;
  return size.memory_bytes > 0 && room.memory_bytes <= 0;
}

WaitReason ExplainLackOfRoom(JobId id, const Size& size,
                             std::span<const KnownWorker* const> workers) {
  for (const KnownWorker* worker : workers) {
    if (const Reservation* obstacle = FindObstacle(*worker, id, size)) {
      return {
          v1::Job::LARGER_JOB,
          absl::StrCat("job ", obstacle->job.value(), " to start, which needs ",
                       DescribeSize(obstacle->size),
                       " and is first in line; this job needs ",
                       DescribeSize(size), ", and ", worker->name(), " has ",
                       DescribeSize(worker->Free(), size), " free")};
    }
  }
  if (size == kOneSlot || workers.empty())
    return {v1::Job::SLOT, kWaitsForSlot};
  const KnownWorker& closest =
      **std::ranges::max_element(workers, {}, [&](const KnownWorker* worker) {
        return Closeness(size, worker->Free());
      });
  const Size lack = FirstLack(size, closest.Free());
  const v1::Job::WaitingFor reason = lack.gpus > 0           ? v1::Job::GPU
                                     : lack.memory_bytes > 0 ? v1::Job::MEMORY
                                                             : v1::Job::SLOT;
  return {reason,
          absl::StrCat(
              DescribeSize(size), " on one worker; ", closest.name(),
              workers.size() > 1 ? ", which comes closest, has " : " has ",
              DescribeSize(closest.Free(), size), " free, of ",
              DescribeSize(closest.Capacity(), size),
              DescribeHolders("stuck jobs", closest.taken_by_stuck, lack),
              DescribeHolders("jobs that wait for others", closest.loans.size,
                              lack),
              DescribeHolders("other servers' jobs", closest.elsewhere, lack))};
}

std::string ExplainTooLarge(const Size& size,
                            std::span<const KnownWorker* const> workers) {
  const KnownWorker& largest =
      **std::ranges::max_element(workers, {}, [&](const KnownWorker* worker) {
        return Closeness(size, worker->Capacity());
      });
  return absl::StrCat("a worker that has ", DescribeSize(size), "; ",
                      largest.name(),
                      workers.size() > 1 ? ", which comes closest," : "",
                      " has only ", DescribeSize(largest.Capacity(), size));
}

}  // namespace drover
