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

// One WaitForAll or WaitForAny call. A commit, the timeout or a cancellation
// may end it, each from its own thread.
template <typename Response>
class Wait final : public PendingCall,
                   public Subscriber,
                   public std::enable_shared_from_this<Wait<Response>> {
 public:
  Wait(CallContext& context, std::vector<JobId> ids, const auto& request,
       Done<Response> done)
      : context_(context),
        rule_{.any = std::is_same_v<Response, v1::WaitForAnyResponse>,
              .return_on_stuck = request.return_on_stuck(),
              .return_on_failure = request.return_on_failure()},
        jobs_(std::move(ids)),
        ids_(jobs_.ids()),
        done_(std::move(done)) {
    if (request.has_timeout()) timeout_ = FromProto(request.timeout());
  }

  void Start() {
    const absl::Status posted =
        context_.readers.Post([self = this->shared_from_this()] {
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
    if (!done_) return mutex_.unlock();
    for (const record::Change* event : events) jobs_.Apply(*event);
    EndIfOver();
  }

 private:
  // Reads the jobs' states on a reader thread. It subscribes first, so that no
  // change is missed.
  absl::Status Load() {
    if (const MutexLock lock(mutex_); !done_) return absl::CancelledError();
    const bool waits = timeout_ != Duration(0) && !ids_.empty();
    if (waits)
      DROVER_RETURN_IF_ERROR(
          context_.commit_bus.Subscribe(this->shared_from_this(), ids_));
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
    if (!done_) {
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
          [self = this->shared_from_this()] { self->OnTimeout(); });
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
    const auto self = this->shared_from_this();
    const auto done = std::exchange(done_, nullptr);
    const auto alarm = std::exchange(alarm_, std::nullopt);
    // Nothing changes jobs_ once done_ is null, so it may be read without the
    // lock.
    const TrackedJobs* const final_jobs = &jobs_;
    mutex_.unlock();
    if (alarm) context_.alarms.Cancel(*alarm);
    if (done && reason.ok()) {
      Response response;
      response.set_reason(*reason);
      FillWaitResponse(*final_jobs, response);
      done(std::move(response));
    } else if (done) {
      done(reason.status());
    }
    context_.commit_bus.Unsubscribe(this);
  }

  CallContext& context_;
  const WaitRule rule_;
  std::optional<Duration> timeout_;
  const SteadyTime began_ = Instant::Now().steady;
  Mutex mutex_;
  TrackedJobs jobs_ DROVER_GUARDED_BY(mutex_);
  // The ids in jobs_ never change, so they may be read without the lock.
  const std::vector<JobId>& ids_;
  // Null once the wait has ended.
  Done<Response> done_ DROVER_GUARDED_BY(mutex_);
  bool loaded_ DROVER_GUARDED_BY(mutex_) = false;
  bool timed_out_ DROVER_GUARDED_BY(mutex_) = false;
  std::optional<Executor::Alarm> alarm_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace

template <typename Request, typename Response>
std::shared_ptr<PendingCall> StartWait(CallContext& context,
                                       const Request& request,
                                       Done<Response> done) {
  absl::StatusOr<std::vector<JobId>> ids = DistinctIds(request.job_ids());
  absl::Status valid = ids.status();
  valid.Update(ValidateDuration("timeout", request.timeout()));
  if (!valid.ok()) {
    done(valid);
    return nullptr;
  }
  auto wait = std::make_shared<Wait<Response>>(context, *std::move(ids),
                                               request, std::move(done));
  wait->Start();
  return wait;
}

template std::shared_ptr<PendingCall> StartWait(CallContext&,
                                                const v1::WaitForAllRequest&,
                                                Done<v1::WaitForAllResponse>);
template std::shared_ptr<PendingCall> StartWait(CallContext&,
                                                const v1::WaitForAnyRequest&,
                                                Done<v1::WaitForAnyResponse>);

}  // namespace drover
