// Tells the scheduler which jobs each running job waits for, going by the calls
// that the job has open. The scheduler then lends those jobs its CPUs.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "client/base/mutex.h"
#include "server/master/core/attachments.h"
#include "server/master/core/call.h"
#include "server/master/core/core_context.h"

namespace drover {

// The waits of one attempt add up. Each counts for up to a second after its
// call has ended, so that a client that calls in a loop lends without a break.
// Thread-safe.
class NestedWaits {
 public:
  NestedWaits(CoreContext& context, const Attachments& attachments)
      : context_(context), attachments_(attachments) {}

  // Records that the attempt which `caller` names waits for `jobs`, until the
  // result is destroyed. That must be before this object is. `caller` is a
  // value of $DROVER_CALLER. If it is malformed the result is null, and if it
  // names no attempt of this master's the scheduler ignores it.
  std::shared_ptr<void> Begin(std::string_view caller, AwaitedJobs jobs);

  // Must be called when jobs have been added to an attachment.
  void NoteNewJobs(const std::string& attachment);

  // Repeats all waits, for a scheduler that has just been recovered.
  void PostAgain();

 private:
  // The instance of an attempt's worker, its job and its ticket.
  using Key = std::tuple<std::string, JobId, uint32_t>;
  using Calls = std::list<AwaitedJobs>;

  // An attempt that waits, or has just done so.
  struct Waiter {
    Calls calls;
    // The sorted jobs of the calls that have ended since the last Expire, and
    // of those that ended before it.
    std::vector<JobId> ended;
    std::vector<JobId> ended_earlier;
    // Whether an alarm for Post, or for Expire, is set.
    bool post_due = false;
    bool expiry_due = false;
    SteadyTime next_post;
  };
  using Waiters = std::map<Key, Waiter>;

  void End(Waiters::iterator waiter, Calls::iterator call);
  void PostSoon(Waiters::iterator waiter) DROVER_REQUIRES(mutex_);
  void ExpireLater(Waiters::iterator waiter) DROVER_REQUIRES(mutex_);
  // These two run on the alarm thread. Post sends the scheduler all that the
  // attempt waits for, and Expire forgets its oldest ended calls.
  void Post(Waiters::iterator waiter);
  void Expire(Waiters::iterator waiter);

  CoreContext& context_;
  const Attachments& attachments_;
  Mutex mutex_;
  // A waiter is erased only once it has no call and no alarm.
  Waiters waiters_ DROVER_GUARDED_BY(mutex_);
  // The waiter of each open call that names an attachment, by that name.
  std::multimap<std::string, Waiters::iterator> by_attachment_
      DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
