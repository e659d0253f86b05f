// The Schedule call: it validates new jobs, reads from the store what the
// scheduler needs to know about them, and submits them to the scheduler.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/base/mutex.h"
#include "server/master/calls/call_context.h"
#include "server/model/validation.h"

namespace drover {

// Thread-safe.
class ScheduleCalls {
 public:
  explicit ScheduleCalls(CallContext& context) : context_(context) {}

  // `request` is a serialized ScheduleRequest, which is parsed on the calling
  // thread before this returns. `saved_states` are written in the commit that
  // accepts the jobs. `done` is called once that commit is durable.
  void Schedule(std::string_view request, Submitter submitter,
                std::vector<SavedStateWrite> saved_states,
                Done<v1::ScheduleResponse> done);

 private:
  struct Pending;

  // Submits the jobs, first reading the store on a reader thread if they have
  // dependencies or a request id that may have been used before.
  void Start(const std::shared_ptr<Pending>& call);
  // Returns the earlier answer to the request id, if there is one. Otherwise
  // fills in `submit.lookup` with the outcomes of the dependencies.
  absl::StatusOr<std::optional<Acceptance>> ReadStore(input::Submit& submit);
  void SendToScheduler(const std::shared_ptr<Pending>& call,
                       input::Submit submit);
  // Answers the call and its repeats.
  void Finish(Pending& call, const absl::StatusOr<Acceptance>& accepted,
              std::span<const std::string> warnings = {});

  CallContext& context_;
  Mutex mutex_;
  // The request id of each unanswered call, with the callbacks of the calls
  // that have repeated the id meanwhile. They all get the first call's answer.
  absl::flat_hash_map<std::string, std::vector<Done<v1::ScheduleResponse>>>
      repeats_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
