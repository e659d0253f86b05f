// What goes into a step of the scheduler, and what comes out.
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

namespace drover {

// Both are the master's to choose. A call gets exactly one Reply; a link is one
// open channel.
using CallId = Id<struct CallTag, uint64_t>;
using ChannelId = Id<struct ChannelTag, uint64_t>;

struct Ticket {
  JobId job;
  uint32_t number = 0;
  // In a stop: the signal to send in place of SIGTERM, or 0.
  int32_t signal = 0;
};

namespace input {

// The scheduler forgets finished jobs, so a call that concerns any brings what
// the store said of them. Its reply is ABORTED if that is too stale, and it can
// then be read and made again.

struct Submit {
  CallId call;
  std::shared_ptr<const Submission> submission;
  // Written if the batch is accepted.
  std::vector<SavedStateWrite> saved_states;
  // Of the submission's dependencies.
  OutcomeLookup lookup;
  // The epoch that had begun before the store was asked for the request id.
  std::optional<Epoch> request_checked_in;
};

struct WriteSavedStates {
  CallId call;
  std::vector<SavedStateWrite> saved_states;
};

// Or resumes.
struct Pause {
  CallId call;
  std::string queue;
  bool paused = true;
};

// Ids that are not of unfinished jobs are passed over.
struct Cancel {
  CallId call;
  std::vector<JobId> jobs;
  // As in CancelRequest.
  int32_t signal = 0;
};

// For these two, no other of either may have been stepped since the store was
// read.
struct Reschedule {
  CallId call;
  RescheduleSet reschedule_set;
  // Refuse them all if one cannot run again, rather than pass over it.
  bool all_or_nothing = false;
};

// Jobs that are still needed are spared.
struct Sweep {
  CallId call;
  ChangeId as_of;
  Removal removal;
};

struct Release {
  CallId call;
  std::string resource;
};

struct FromWorker {
  ChannelId channel;
  // The worker lives and dies with the master's process, so its silence means
  // nothing.
  bool local = false;
  // Its `findings`, its `notices` and the data of its `output` are not looked
  // at.
  v1::WorkerMessage message;
};

struct ChannelClosed {
  ChannelId channel;
  bool broke_protocol = false;
};

// A dispatch was not sent, as the job's stored environment is damaged. The
// attempt fails.
struct Undecryptable {
  Ticket ticket;
  std::string why;
};

struct Reconfigure {
  std::shared_ptr<const Catalog> catalog;
};

}  // namespace input

using Input =
    std::variant<input::Submit, input::WriteSavedStates, input::Pause,
                 input::Cancel, input::Reschedule, input::Sweep, input::Release,
                 input::FromWorker, input::ChannelClosed, input::Undecryptable,
                 input::Reconfigure>;

struct Reply {
  CallId call;
  absl::Status status;
  // For Submit.
  Acceptance accepted;
  // For Cancel and Reschedule: the jobs that it changed, sorted.
  std::vector<JobId> affected;
};

// An assignment without its work, which the scheduler does not have.
struct Dispatch {
  Ticket ticket;
  int32_t attempt = 0;
  // Its work is no larger than this.
  uint32_t bytes = 0;
  Duration stuck_after{0};
  Duration stall_after{0};
  Duration timeout{0};
  int64_t keep_output_bytes = 0;
  bool input_in_doubt = false;
};

// What to tell one worker, in this order.
struct WorkerUpdate {
  bool welcome = false;
  std::vector<Dispatch> dispatches;
  std::vector<Ticket> stops;
  std::vector<Ticket> recalls;
  // Attempts, and whether each is now suspended.
  std::vector<std::pair<Ticket, bool>> suspensions;
  uint64_t acknowledged = 0;
  std::optional<bool> backlog;
  // Close the channel, with this reason.
  std::optional<absl::Status> close;
};

// Nothing in `replies` or `worker_updates` may go out before `commit`, and
// every earlier one, is durable.
struct Step {
  Commit commit;
  std::vector<Reply> replies;
  std::map<ChannelId, WorkerUpdate> worker_updates;
  // Step again after this long, even with no input.
  std::optional<Duration> wake_after;
};

}  // namespace drover
