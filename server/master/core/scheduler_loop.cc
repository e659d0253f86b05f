#include "server/master/core/scheduler_loop.h"

#include <pthread.h>

#include "client/base/status_macros.h"
#include "server/channel/protocol.h"
#include "server/master/core/recovery.h"

namespace drover {
namespace {

CallId CallIdOf(const Input& input) {
  return std::visit(
      [](const auto& which) {
        if constexpr (requires { which.call; }) return which.call;
        return CallId();
      },
      input);
}

v1::ClientUpdate& AddClientUpdate(int64_t job, const AttemptLocation& location,
                                  v1::MasterMessage& message) {
  v1::ClientUpdate& update = *message.add_client_updates();
  update.set_job_id(job);
  update.set_ticket(location.ticket);
  return update;
}

}  // namespace

absl::Status SchedulerLoop::Start() {
  DROVER_ASSIGN_OR_RETURN(const StoreHead head,
                          Recover(/*same_process=*/false));
  committer_.Start(head);
  thread_ = std::jthread([this] { Run(); });
  pthread_setname_np(thread_.native_handle(), "drover-loop");
  return absl::OkStatus();
}

void SchedulerLoop::Stop() {
  context_.inputs->Close();
  if (thread_.joinable()) thread_.join();
  committer_.Stop();
  context_.channels->CloseAll(ShuttingDown());
}

MasterStatistics SchedulerLoop::Statistics() const {
  MasterStatistics statistics = committer_.Statistics();
  // This holds up steps only briefly: the cost of the counters and the gauges
  // does not depend on the number of waiting jobs or of queues.
  const MutexLock lock(mutex_);
  statistics.counters = *counters_;
  if (scheduler_ != nullptr)
    statistics.gauges = scheduler_->ReadGauges(Instant::Now().wall);
  return statistics;
}

void SchedulerLoop::Run() {
  std::optional<SteadyTime> wake_at;
  while (auto taken = context_.inputs->TakeAll(wake_at)) {
    std::vector<Input> inputs;
    PendingStep pending;
    for (QueuedInput& queued : *taken) {
      if (!context_.disk_guard.Admit(queued, pending.disk_space)) continue;
      if (queued.done)
        pending.callers[CallIdOf(queued.input)] = std::move(queued.done);
      if (Preprocess(queued.input)) inputs.push_back(std::move(queued.input));
    }
    wake_at = RunStep(inputs, std::move(pending));
  }
  const MutexLock lock(mutex_);
  if (scheduler_ == nullptr) return;
  PendingStep last;
  last.step = scheduler_->Finish();
  if (!last.step.commit.empty()) committer_.Add(std::move(last));
}

bool SchedulerLoop::Preprocess(Input& input) {
  if (const auto* closed = std::get_if<input::ChannelClosed>(&input))
    context_.worker_requests.AbandonChannel(closed->channel);
  auto* from = std::get_if<input::FromWorker>(&input);
  if (from == nullptr) return true;
  const std::shared_ptr<OpenChannel> channel =
      context_.channels->Find(from->channel);
  if (channel == nullptr) return false;
  const absl::Status valid =
      CheckProtocol(from->message, /*is_first=*/channel->instance.empty());
  if (!valid.ok()) {
    context_.channels->Close(channel->id, valid);
    return false;
  }
  if (channel->instance.empty()) {
    channel->instance = from->message.hello().instance();
    for (const v1::Ticket& held : from->message.hello().held())
      channel->held_at_hello.emplace(held.job_id(), held.ticket());
  }
  for (v1::Finding& finding : *from->message.mutable_findings()) {
    const uint64_t id = finding.id();
    context_.worker_requests.Answer(channel->id, id, std::move(finding));
  }
  for (const v1::AttachmentNotice& notice : from->message.notices())
    ForwardNotice(*channel, notice);
  return true;
}

void SchedulerLoop::ForwardNotice(OpenChannel& channel,
                                  const v1::AttachmentNotice& notice) {
  const std::optional<AttemptLocation> location =
      LocationOf(JobId(notice.job_id()));
  if (!location || location->channel != channel.id) return;
  const bool is_attached = attachments_.Notify(location->attachment, notice);
  if (is_attached) return;
  v1::MasterMessage message;
  AddClientUpdate(notice.job_id(), *location, message).set_detached(true);
  channel.SendOnceWelcomed(std::move(message));
}

std::optional<AttemptLocation> SchedulerLoop::LocationOf(JobId job) const {
  const MutexLock lock(mutex_);
  return scheduler_ == nullptr ? std::nullopt : scheduler_->LocationOf(job);
}

void SchedulerLoop::ForwardStdin(const std::string& attachment,
                                 const v1::InputPiece& piece) {
  const std::optional<AttemptLocation> location =
      LocationOf(JobId(piece.job_id()));
  if (!location || location->attempt != piece.attempt() ||
      location->attachment != attachment || !location->manages_streams) {
    return;
  }
  const std::shared_ptr<OpenChannel> channel =
      context_.channels->Find(location->channel);
  if (channel == nullptr) return;
  v1::MasterMessage message;
  *AddClientUpdate(piece.job_id(), *location, message).mutable_input() = piece;
  channel->SendOnceWelcomed(std::move(message));
}

std::optional<SteadyTime> SchedulerLoop::RunStep(std::vector<Input>& inputs,
                                                 PendingStep pending) {
  MutexLock lock(mutex_);
  if (scheduler_ == nullptr) {
    // The inputs are dropped, so the workers must reconnect and send theirs
    // again.
    const absl::Status error = store_error_;
    context_.channels->CloseAll(error);
    lock.unlock();
    pending.Fail(error);
    return std::nullopt;
  }

  std::vector<OutputChunk> output;
  std::vector<ChannelId> hung_up;
  for (Input& input : inputs) {
    if (auto* from = std::get_if<input::FromWorker>(&input))
      ExtractOutput(*from, output);
    if (auto* closed = std::get_if<input::ChannelClosed>(&input))
      hung_up.push_back(closed->channel);
  }
  // A recovery may have closed a channel since Preprocess saw it open. The new
  // scheduler must not get that channel's messages.
  std::erase_if(inputs, [this](const Input& input) {
    const auto* from = std::get_if<input::FromWorker>(&input);
    return from != nullptr && context_.channels->Find(from->channel) == nullptr;
  });
  const Instant now = Instant::Now();
  Step& step = pending.step;
  step = scheduler_->Run(now, inputs);
  step.commit.output = std::move(output);
  for (const ChannelId channel : hung_up)
    context_.channels->Close(channel,
                             absl::CancelledError("the worker hung up"));

  const std::optional<Duration> wake_after = step.wake_after;
  // The lock is still held, so no step of a discarded scheduler can be added
  // after DiscardScheduler has returned.
  if (!step.commit.empty() || !step.replies.empty() ||
      !step.worker_updates.empty()) {
    committer_.Add(std::move(pending));
  }
  return wake_after ? std::optional(now.steady + *wake_after) : std::nullopt;
}

void SchedulerLoop::ExtractOutput(input::FromWorker& from,
                                  std::vector<OutputChunk>& output) {
  const std::shared_ptr<OpenChannel> channel =
      from.message.output().empty() ? nullptr
                                    : context_.channels->Find(from.channel);
  if (channel == nullptr) return;
  for (v1::Output& chunk : *from.message.mutable_output()) {
    const JobId job(chunk.job_id());
    const std::optional<int32_t> attempt =
        scheduler_->HeldAttempt(channel->instance, {job, chunk.ticket()});
    if (!attempt) continue;
    const OutputStream stream = chunk.stream() == v1::Output::STDOUT
                                    ? v1::ReadOutputResponse::STDOUT
                                    : v1::ReadOutputResponse::STDERR;
    record::OrderMarks marks;
    marks.mutable_marks()->Swap(chunk.mutable_marks());
    output.push_back(
        {{job, *attempt, stream},
         chunk.offset(),
         std::move(*chunk.mutable_data()),
         marks.SerializeAsString(),
         scheduler_->OutputLimitOf(job),
         /*may_repeat=*/
         channel->held_at_hello.contains({job.value(), chunk.ticket()})});
  }
}

void SchedulerLoop::DiscardScheduler(const absl::Status& error) {
  MutexLock lock(mutex_);
  // A large scheduler is slow to destroy, so that is done without the lock.
  const std::unique_ptr<Scheduler> discarded = std::move(scheduler_);
  store_error_ = error;
  lock.unlock();
}

absl::StatusOr<StoreHead> SchedulerLoop::Recover(bool same_process) {
  // The new scheduler is built without the lock, so it gets its own copy of the
  // counters.
  MutexLock lock(mutex_);
  auto counters = std::make_unique<JobCounters>(*counters_);
  lock.unlock();
  DROVER_ASSIGN_OR_RETURN(const StoreHead head, context_.store.BeginEpoch());
  DROVER_ASSIGN_OR_RETURN(
      std::unique_ptr<Scheduler> scheduler,
      RecoverScheduler(context_.store, head, context_.options,
                       context_.catalog.Get(), &Instant::Now, same_process,
                       *counters));
  context_.commit_bus.SkipTo(head.last_change);
  lock.lock();
  counters_ = std::move(counters);
  scheduler_ = std::move(scheduler);
  store_error_ = absl::OkStatus();
  epoch_ = head.epoch;
  context_.health.NoteRecovery();
  // The catalog may have changed during recovery. Posting it also makes the
  // loop run the new scheduler's first step.
  context_.catalog.PostAgain();
  nested_waits_.PostAgain();
  return head;
}

}  // namespace drover
