// Schedule.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/master/core/call_context.h"
#include "server/master/core/scheduler_loop.h"
#include "server/model/validation.h"

namespace drover {

// Thread-safe.
class ScheduleCalls {
 public:
  ScheduleCalls(const CallContext& context, SchedulerLoop& loop,
                Attachments& attachments)
      : context_(context), loop_(loop), attachments_(attachments) {}

  // `request` is a serialized ScheduleRequest.
  void Schedule(std::string_view request, Submitter submitter,
                std::vector<SavedStateWrite> saved_states,
                Done<v1::ScheduleResponse> done);

 private:
  // Submits, after reading the store if the submission calls for that.
  void Submit(input::Submit submit, const Done<Acceptance>& done,
              int tries_left);
  // Returns the first answer to the request id, if there was one. Else fills in
  // the lookup.
  absl::StatusOr<std::optional<Acceptance>> Consult(input::Submit& submit);
  void Hand(input::Submit submit, const Done<Acceptance>& done, int tries_left);

  const CallContext context_;
  SchedulerLoop& loop_;
  Attachments& attachments_;
  std::mutex mutex_;
  // Of the submissions that are not yet answered.
  size_t bytes_ = 0;  // Guarded by mutex_.
  // Their request ids, each with the repeats that have come meanwhile.
  absl::flat_hash_map<std::string, std::vector<Done<v1::ScheduleResponse>>>
      repeats_;  // Guarded by mutex_.
};

}  // namespace drover
