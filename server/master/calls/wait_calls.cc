#include "server/master/calls/wait_calls.h"

#include <mutex>
#include <type_traits>
#include <utility>

#include "client/base/status_macros.h"
#include "client/base/wait_rule.h"
#include "server/master/calls/tracked_jobs.h"
#include "server/model/spec.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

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
    End(std::unique_lock(mutex_), reason);
  }

  void Notify(std::span<const record::Change* const> events) override {
    std::unique_lock lock(mutex_);
    if (!callback_) return;
    for (const record::Change* event : events) jobs_.Apply(*event);
    EndIfOver(std::move(lock));
  }

 private:
  absl::Status Load() {
    if (const std::lock_guard lock(mutex_); !callback_)
      return absl::CancelledError();
    const bool waits = timeout_ != Duration(0) && !jobs_.ids().empty();
    if (waits)
      DROVER_RETURN_IF_ERROR(
          context_.commit_bus.Subscribe(shared_from_this(), jobs_.ids()));
    // Read apart, so that the committer does not wait for this lock meanwhile.
    TrackedJobs stored(jobs_.ids());
    {
      DROVER_ASSIGN_OR_RETURN(JobReader reader,
                              JobReader::Open(context_.store));
      DROVER_RETURN_IF_ERROR(
          reader.VisitLast(jobs_.ids(), [&](const record::Change& last) {
            stored.Apply(last);
            return absl::OkStatus();
          }));
    }
    std::unique_lock lock(mutex_);
    if (!callback_) return absl::CancelledError();
    jobs_.Merge(stored);
    loaded_ = true;
    timed_out_ = !waits;
    if (waits && timeout_) {
      const auto spent =
          std::chrono::floor<Duration>(Instant::Now().steady - began_);
      alarm_ = context_.alarms.PostAfter(*timeout_ - spent,
                                         [self = shared_from_this()] {
                                           std::unique_lock held(self->mutex_);
                                           self->timed_out_ = true;
                                           self->EndIfOver(std::move(held));
                                         });
    }
    EndIfOver(std::move(lock));
    return absl::OkStatus();
  }

  void EndIfOver(std::unique_lock<std::mutex> lock) {
    if (!loaded_) return;
    if (const auto reason = rule_.ReasonToReturn(jobs_.counts())) {
      End(std::move(lock), *reason);
    } else if (timed_out_) {
      End(std::move(lock), v1::Wait::TIMEOUT);
    }
  }

  void End(std::unique_lock<std::mutex> lock,
           const absl::StatusOr<v1::Wait::Reason>& reason) {
    const auto self = shared_from_this();
    // With the answer taken, nothing changes jobs_ any more.
    const Callback callback = std::exchange(callback_, nullptr);
    const auto alarm = std::exchange(alarm_, std::nullopt);
    lock.unlock();
    if (alarm) context_.alarms.Cancel(*alarm);
    if (callback) callback(reason, jobs_);
    context_.commit_bus.Unsubscribe(this);
  }

  const CallContext context_;
  const WaitRule rule_;
  const std::optional<Duration> timeout_;
  const SteadyTime began_ = Instant::Now().steady;
  std::mutex mutex_;
  // All guarded by mutex_, but for the jobs' ids.
  TrackedJobs jobs_;
  Callback callback_;
  bool loaded_ = false;
  bool timed_out_ = false;
  std::optional<Executor::Alarm> alarm_;
};

void FillResponse(const TrackedJobs& jobs, size_t index,
                  v1::JobStatus& status) {
  status.set_id(jobs.ids()[index].value());
  status.set_state(jobs.statuses()[index].state);
  status.set_failure_reason(jobs.statuses()[index].reason);
}

void FillResponse(const TrackedJobs& jobs, v1::WaitForAllResponse& response) {
  response.set_all_finished(jobs.all_finished());
  for (size_t i = 0; i < jobs.ids().size(); ++i)
    FillResponse(jobs, i, *response.add_jobs());
}

void FillResponse(const TrackedJobs& jobs, v1::WaitForAnyResponse& response) {
  for (size_t i = 0; i < jobs.ids().size(); ++i) {
    const v1::Job::State state = jobs.statuses()[i].state;
    if (IsFinished(state)) FillResponse(jobs, i, *response.add_finished());
    if (state == v1::Job::STUCK) FillResponse(jobs, i, *response.add_stuck());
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
    FillResponse(jobs, response);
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
