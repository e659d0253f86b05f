// The inputs and the output of one step of the scheduler.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "client/base/time.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/model/catalog.h"
#include "server/model/commit.h"
#include "server/model/ids.h"
#include "server/model/size.h"

namespace drover {

// The master chooses these ids. Each input with a CallId gets exactly one
// Reply. A worker that reconnects gets a new ChannelId.
using CallId = Id<struct CallTag, uint64_t>;
using ChannelId = Id<struct ChannelTag, uint64_t>;

// Identifies one assignment of a job.
struct Ticket {
  JobId job;
  uint32_t number = 0;
  // Used only in a stop: the signal to send instead of SIGTERM, or 0.
  int32_t signal = 0;
};

// The names of some suspects; see `Suspects` in worker_channel.proto. Null
// stands for none.
using SuspectList = std::shared_ptr<const std::vector<std::string>>;

namespace input {

// The scheduler forgets finished jobs, so an input that concerns any carries
// what the store said about them. If that is too old the reply is ABORTED, and
// the caller can read the store again and retry.

struct Submit {
  CallId call;
  std::shared_ptr<const Submission> submission;
  // These are written in the same commit, if the batch is accepted.
  std::vector<SavedStateWrite> saved_states;
  // The stored outcomes of the jobs that the batch depends on.
  OutcomeLookup lookup;
  // The epoch in which the caller checked that the request id is not in the
  // store. The batch is refused in any other epoch.
  std::optional<Epoch> request_checked_in;
};

struct WriteSavedStates {
  CallId call;
  std::vector<SavedStateWrite> saved_states;
};

struct Pause {
  CallId call;
  std::string queue;
  bool paused = true;
};

// Cancels jobs. Those that are finished or unknown are skipped.
struct Cancel {
  CallId call;
  std::vector<JobId> jobs;
  // See CancelRequest.signal.
  int32_t signal = 0;
};

// Runs finished or stuck jobs again. No other Reschedule or Sweep may reach the
// scheduler between the caller's read of the store and this input.
struct Reschedule {
  CallId call;
  RescheduleSet reschedule_set;
  // If one job cannot run again, refuse the call instead of skipping that job.
  bool all_or_nothing = false;
  // The caller is not an admin, so the jobs are confined from now on. It may
  // have changed the files that they run.
  bool confine = false;
};

// One round of retention, which removes old jobs unless they are still needed.
// The rule of ordering for Reschedule applies here too.
struct Sweep {
  CallId call;
  // The store's last change when the removal was planned.
  ChangeId as_of;
  Removal removal;
};

// Ends a resource's quarantines, at an operator's request.
struct Release {
  CallId call;
  std::string resource;
};

struct FromWorker {
  ChannelId channel;
  // The worker runs in the master's process, so it needs no lease while it is
  // connected.
  bool local = false;
  // The scheduler ignores `findings`, `notices` and the data in `output`.
  v1::WorkerMessage message;
};

struct ChannelClosed {
  ChannelId channel;
  bool broke_protocol = false;
};

// Fails an attempt whose assignment could not be sent, because the job's stored
// environment is damaged.
struct Undecryptable {
  Ticket ticket;
  std::string why;
};

// Says which jobs a running attempt now waits for, in place of those named
// before. An empty list ends the wait, and so does the end of the attempt or of
// all the jobs. The input is ignored unless the worker holds the ticket. It is
// not stored, so the master must repeat it to a new scheduler.
struct Await {
  // The `Hello.instance` of the attempt's worker.
  std::string instance;
  Ticket ticket;
  // They may be in any order. Finished and unknown jobs are skipped.
  std::vector<JobId> jobs;
};

struct Reconfigure {
  std::shared_ptr<const Catalog> catalog;
};

}  // namespace input

using Input =
    std::variant<input::Submit, input::WriteSavedStates, input::Pause,
                 input::Cancel, input::Reschedule, input::Sweep, input::Release,
                 input::FromWorker, input::ChannelClosed, input::Undecryptable,
                 input::Await, input::Reconfigure>;

struct Reply {
  CallId call;
  absl::Status status;
  // Set for a Submit.
  Acceptance accepted;
  // The jobs that a Cancel or a Reschedule affected. For a Reschedule they are
  // sorted, and for a Cancel they are in the order of the input.
  std::vector<JobId> affected;
  // For a Submit: see ScheduleResponse.warnings.
  std::vector<std::string> warnings;
};

// An assignment without its command or task. The scheduler does not keep specs,
// so the master adds those before sending it.
struct Dispatch {
  Ticket ticket;
  int32_t attempt = 0;
  // An upper bound on the size of the command or task.
  uint32_t bytes = 0;
  Duration stuck_after{0};
  Duration stall_after{0};
  Duration timeout{0};
  int64_t keep_output_bytes = 0;
  // An earlier attempt may have read the attached client's input.
  bool input_in_doubt = false;
  // The suspects that the worker must not return the job for.
  SuspectList allowed_suspects;
  Size size = kOneSlot;
  // See Policy::names_cpus.
  bool names_cpus = false;
  // See Assignment.beyond_slots.
  bool beyond_slots = false;
  bool confined = false;
};

// Whether an attempt waits for other jobs; see `Lending` in
// worker_channel.proto.
enum class NestedWait : uint8_t { kNone, kExcused, kDeadlocked };

// What to tell one worker after a step, in the order of the fields.
struct WorkerUpdate {
  bool welcome = false;
  // It is set only when the list changes.
  std::optional<SuspectList> suspects;
  std::vector<Dispatch> dispatches;
  // Attempts, and the new `stuck_after` of each.
  std::vector<std::pair<Ticket, Duration>> stuck_limits;
  std::vector<Ticket> stops;
  // Assignments that the worker should return if it has not started them.
  std::vector<Ticket> recalls;
  // Attempts, and whether each is now suspended.
  std::vector<std::pair<Ticket, bool>> suspensions;
  // Attempts, and whether each now waits for other jobs.
  std::vector<std::pair<Ticket, NestedWait>> lendings;
  // The sequence number of the worker's last message in this step, or 0.
  uint64_t acknowledged = 0;
  // Whether jobs are waiting for a slot. It is set only when that changes.
  std::optional<bool> backlog;
  // See MasterMessage.wanted. It is set only when that changes.
  std::optional<Size> wanted;
  // If set, the channel is to be closed with this status.
  std::optional<absl::Status> close;
};

// The output of a step. The replies and worker updates must not be sent until
// this commit and all earlier ones are durable.
struct Step {
  Commit commit;
  std::vector<Reply> replies;
  std::map<ChannelId, WorkerUpdate> worker_updates;
  // If set, the next step must run within this time, even without input.
  std::optional<Duration> wake_after;
};

}  // namespace drover
