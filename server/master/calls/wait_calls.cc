#include "server/master/calls/wait_calls.h"

#include <optional>
#include <type_traits>
#include <utility>

#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "client/base/wait_rule.h"
#include "server/master/calls/tracked_jobs.h"
#include "server/model/spec.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

// One WaitForAll or WaitForAny call. A commit, the timeout or a cancellation
// may end it, each from its own thread.
class Wait final : public PendingCall,
                   public Subscriber,
                   public std::enable_shared_from_this<Wait> {
 public:
  using Callback = std::function<void(const absl::StatusOr<v1::Wait::Reason>&,
                                      const TrackedJobs&)>;

  Wait(const CallContext& context, std::vector<JobId> ids, const WaitRule& rule,
       std::optional<Duration> timeout, Callback callback)
      : context_(context),
        rule_(rule),
        timeout_(timeout),
        jobs_(std::move(ids)),
        ids_(jobs_.ids()),
        callback_(std::move(callback)) {}

  void Start() {
    const absl::Status posted =
        context_.readers.Post([self = shared_from_this()] {
          if (const absl::Status loaded = self->Load(); !loaded.ok())
            self->Abort(loaded);
        });
    if (!posted.ok()) Abort(posted);
  }

  void Cancel() override { Abort(absl::CancelledError()); }

  void Abort(const absl::Status& reason) override {
    mutex_.lock();
    End(reason);
  }

  void Notify(std::span<const record::Change* const> events) override {
    mutex_.lock();
    if (!callback_) return mutex_.unlock();
    for (const record::Change* event : events) jobs_.Apply(*event);
    EndIfOver();
  }

 private:
  // Reads the jobs' states on a reader thread. It subscribes first, so that no
  // change is missed.
  absl::Status Load() {
    if (const MutexLock lock(mutex_); !callback_) return absl::CancelledError();
    const bool waits = timeout_ != Duration(0) && !ids_.empty();
    if (waits)
      DROVER_RETURN_IF_ERROR(
          context_.commit_bus.Subscribe(shared_from_this(), ids_));
    // Read into a separate object without the lock, so that Notify does not
    // block the committer meanwhile.
    TrackedJobs stored(ids_);
    {
      DROVER_ASSIGN_OR_RETURN(JobReader reader,
                              JobReader::Open(context_.store));
      DROVER_RETURN_IF_ERROR(
          reader.VisitLast(ids_, [&](const record::Change& last) {
            stored.Apply(last);
            return absl::OkStatus();
          }));
    }
    mutex_.lock();
    if (!callback_) {
      mutex_.unlock();
      return absl::CancelledError();
    }
    jobs_.Merge(stored);
    loaded_ = true;
    timed_out_ = !waits;
    if (waits && timeout_) {
      const Duration spent = Instant::Now().steady - began_;
      alarm_ = context_.alarms.PostAfter(
          *timeout_ - spent,
          [self = shared_from_this()] { self->OnTimeout(); });
    }
    EndIfOver();
    return absl::OkStatus();
  }

  void OnTimeout() {
    mutex_.lock();
    timed_out_ = true;
    EndIfOver();
  }

  void EndIfOver() DROVER_RELEASES(mutex_) {
    if (!loaded_) return mutex_.unlock();
    const auto reason = rule_.ReasonToReturn(jobs_.counts());
    if (!reason && !timed_out_) return mutex_.unlock();
    End(reason.value_or(v1::Wait::TIMEOUT));
  }

  // Answers the call, unless it has been answered already, and unsubscribes.
  void End(const absl::StatusOr<v1::Wait::Reason>& reason)
      DROVER_RELEASES(mutex_) {
    const auto self = shared_from_this();
    const Callback callback = std::exchange(callback_, nullptr);
    const auto alarm = std::exchange(alarm_, std::nullopt);
    // Nothing changes jobs_ once callback_ is null, so the callback may read it
    // without the lock.
    const TrackedJobs* const final_jobs = &jobs_;
    mutex_.unlock();
    if (alarm) context_.alarms.Cancel(*alarm);
    if (callback) callback(reason, *final_jobs);
    context_.commit_bus.Unsubscribe(this);
  }

  const CallContext context_;
  const WaitRule rule_;
  const std::optional<Duration> timeout_;
  const SteadyTime began_ = Instant::Now().steady;
  Mutex mutex_;
  TrackedJobs jobs_ DROVER_GUARDED_BY(mutex_);
  // The ids in jobs_ never change, so they may be read without the lock.
  const std::vector<JobId>& ids_;
  // Is null once the wait has ended.
  Callback callback_ DROVER_GUARDED_BY(mutex_);
  bool loaded_ DROVER_GUARDED_BY(mutex_) = false;
  bool timed_out_ DROVER_GUARDED_BY(mutex_) = false;
  std::optional<Executor::Alarm> alarm_ DROVER_GUARDED_BY(mutex_);
};

void FillJobStatus(const TrackedJobs& jobs, size_t index,
                   v1::JobStatus& status) {
  status.set_id(jobs.ids()[index].value());
  status.set_state(jobs.statuses()[index].state);
  status.set_failure_reason(jobs.statuses()[index].reason);
}

void FillWaitResponse(const TrackedJobs& jobs,
                      v1::WaitForAllResponse& response) {
  response.set_all_finished(jobs.all_finished());
  for (size_t i = 0; i < jobs.ids().size(); ++i)
    FillJobStatus(jobs, i, *response.add_jobs());
}

void FillWaitResponse(const TrackedJobs& jobs,
                      v1::WaitForAnyResponse& response) {
  for (size_t i = 0; i < jobs.ids().size(); ++i) {
    const v1::Job::State state = jobs.statuses()[i].state;
    if (IsFinished(state)) FillJobStatus(jobs, i, *response.add_finished());
    if (state == v1::Job::STUCK) FillJobStatus(jobs, i, *response.add_stuck());
  }
}

template <typename Request, typename Response>
std::shared_ptr<PendingCall> Start(const CallContext& context,
                                   const Request& request,
                                   Done<Response> done) {
  absl::StatusOr<std::vector<JobId>> ids = DistinctIds(request.job_ids());
  absl::Status valid = ids.status();
  valid.Update(ValidateDuration("timeout", request.timeout()));
  if (!valid.ok()) {
    done(valid);
    return nullptr;
  }
  const WaitRule rule{.any = std::is_same_v<Request, v1::WaitForAnyRequest>,
                      .return_on_stuck = request.return_on_stuck(),
                      .return_on_failure = request.return_on_failure()};
  std::optional<Duration> timeout;
  if (request.has_timeout()) timeout = FromProto(request.timeout());
  auto callback = [done = std::move(done)](
                      const absl::StatusOr<v1::Wait::Reason>& reason,
                      const TrackedJobs& jobs) {
    if (!reason.ok()) return done(reason.status());
    Response response;
    response.set_reason(*reason);
    FillWaitResponse(jobs, response);
    done(std::move(response));
  };
  auto wait = std::make_shared<Wait>(context, *std::move(ids), rule, timeout,
                                     std::move(callback));
  wait->Start();
  return wait;
}

}  // namespace

std::shared_ptr<PendingCall> StartWait(const CallContext& context,
                                       const v1::WaitForAllRequest& request,
                                       Done<v1::WaitForAllResponse> done) {
  return Start(context, request, std::move(done));
}

std::shared_ptr<PendingCall> StartWait(const CallContext& context,
                                       const v1::WaitForAnyRequest& request,
                                       Done<v1::WaitForAnyResponse> done) {
  return Start(context, request, std::move(done));
}

}  // namespace drover
