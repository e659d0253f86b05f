#include "server/master/core/scheduler_loop.h"

#include <pthread.h>

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/channel/protocol.h"
#include "server/log/log.h"
#include "server/master/core/assignment_sender.h"
#include "server/master/core/event_logger.h"
#include "server/master/core/recovery.h"
#include "server/store/layout.h"

namespace drover {
namespace {

constexpr Duration kFirstRebuildPause = std::chrono::milliseconds(100);
constexpr Duration kLongestRebuildPause = std::chrono::seconds(2);

CallId CallOf(const Input& input) {
  return std::visit(
      [](const auto& which) {
        if constexpr (requires { which.call; }) return which.call;
        return CallId();
      },
      input);
}

size_t RoughBytes(std::span<Commit* const> commits) {
  constexpr size_t kBytesPerChange = 100;
  size_t bytes = 0;
  for (const Commit* commit : commits) {
    bytes += kBytesPerChange * commit->changes.size();
    for (const AcceptedBatch& batch : commit->batches)
      bytes += batch.submission->bytes;
    for (const OutputChunk& chunk : commit->output) bytes += chunk.data.size();
  }
  return bytes;
}

absl::Status ForClients(const absl::Status& cause) {
  return {absl::IsResourceExhausted(cause) ? cause.code()
                                           : absl::StatusCode::kUnavailable,
          absl::StrCat("the store cannot be written: ", cause.message())};
}

v1::ClientUpdate& AddClientUpdate(int64_t job, const AttemptLocation& placed,
                                  v1::MasterMessage& message) {
  v1::ClientUpdate& update = *message.add_client_updates();
  update.set_job_id(job);
  update.set_ticket(placed.ticket);
  return update;
}

}  // namespace

SchedulerLoop::SchedulerLoop(const CallContext& context,
                             Switchboard& switchboard,
                             WorkerRequests& worker_requests,
                             Attachments& attachments, StoreHealth& health,
                             SchedulerOptions options,
                             std::shared_ptr<const Catalog> catalog)
    : context_(context),
      switchboard_(switchboard),
      worker_requests_(worker_requests),
      attachments_(attachments),
      health_(health),
      options_(std::move(options)),
      counters_(std::make_unique<JobCounters>()),
      catalog_(std::move(catalog)) {}

absl::Status SchedulerLoop::Start() {
  DROVER_RETURN_IF_ERROR(Install(/*same_process=*/false));
  loop_thread_ = std::jthread([this] { Loop(); });
  committer_ = std::jthread([this] { CommitLoop(); });
  pthread_setname_np(loop_thread_.native_handle(), "drover-loop");
  pthread_setname_np(committer_.native_handle(), "drover-commit");
  return absl::OkStatus();
}

void SchedulerLoop::Stop() {
  switchboard_.Shut();
  if (loop_thread_.joinable()) loop_thread_.join();
  if (committer_.joinable()) committer_.join();
  switchboard_.CloseAll(ShuttingDown());
}

void SchedulerLoop::Reconfigure(Catalog catalog) {
  const std::lock_guard lock(mutex_);
  catalog.keys = catalog_->keys;
  Adopt(std::move(catalog));
}

void SchedulerLoop::SetKeys(const Keyring& keys) {
  const std::lock_guard lock(mutex_);
  if (keys == catalog_->keys) return;
  Catalog catalog = *catalog_;
  catalog.keys = keys;
  Adopt(std::move(catalog));
}

void SchedulerLoop::Adopt(Catalog catalog) {
  catalog_ = std::make_shared<const Catalog>(std::move(catalog));
  switchboard_.Post({input::Reconfigure{catalog_}});
}

std::shared_ptr<const Catalog> SchedulerLoop::catalog() const {
  const std::lock_guard lock(mutex_);
  return catalog_;
}

MasterStatistics SchedulerLoop::Statistics() const {
  std::unique_lock lock(mutex_);
  MasterStatistics statistics = statistics_;
  lock.unlock();
  // Neither of these grows with the number of jobs or queues.
  const std::lock_guard scheduler_lock(scheduler_mutex_);
  statistics.counters = *counters_;
  if (scheduler_ != nullptr)
    statistics.gauges = scheduler_->ReadGauges(Instant::Now().wall);
  return statistics;
}

void SchedulerLoop::Loop() {
  std::optional<SteadyTime> wake;
  while (auto arrivals = switchboard_.Take(wake)) {
    std::vector<Input> inputs;
    StepResult stride;
    for (Arrival& arrival : *arrivals) {
      if (!disk_guard_.Admit(arrival, stride.room)) continue;
      if (arrival.done)
        stride.callers[CallOf(arrival.input)] = std::move(arrival.done);
      if (Screen(arrival.input)) inputs.push_back(std::move(arrival.input));
    }
    wake = StepOnce(inputs, std::move(stride));
  }
  const std::lock_guard lock(mutex_);
  loop_ended_ = true;
  strode_.notify_one();
}

bool SchedulerLoop::Screen(Input& input) {
  if (const auto* closed = std::get_if<input::ChannelClosed>(&input))
    worker_requests_.GiveUp(closed->channel);
  auto* from = std::get_if<input::FromWorker>(&input);
  if (from == nullptr) return true;
  const std::shared_ptr<OpenChannel> channel = switchboard_.Find(from->channel);
  if (channel == nullptr) return false;
  const absl::Status kept =
      CheckProtocol(from->message, /*is_first=*/channel->instance.empty());
  if (!kept.ok()) {
    switchboard_.Close(channel->id, kept);
    return false;
  }
  if (channel->instance.empty())
    channel->instance = from->message.hello().instance();
  for (v1::Finding& finding : *from->message.mutable_findings())
    worker_requests_.Answer(channel->id, std::move(finding));
  for (const v1::AttachmentNotice& notice : from->message.notices())
    PassOn(*channel, notice);
  return true;
}

void SchedulerLoop::PassOn(OpenChannel& channel,
                           const v1::AttachmentNotice& notice) {
  const std::optional<AttemptLocation> placed =
      LocationOf(JobId(notice.job_id()));
  if (!placed || placed->channel != channel.id ||
      attachments_.Notify(placed->attachment, notice)) {
    return;
  }
  v1::MasterMessage message;
  AddClientUpdate(notice.job_id(), *placed, message).set_detached(true);
  channel.SendOnceWelcomed(std::move(message));
}

std::optional<AttemptLocation> SchedulerLoop::LocationOf(JobId job) const {
  const std::lock_guard lock(scheduler_mutex_);
  return scheduler_ == nullptr ? std::nullopt : scheduler_->LocationOf(job);
}

void SchedulerLoop::SendInput(const std::string& attachment,
                              const v1::InputPiece& piece) {
  const std::optional<AttemptLocation> placed =
      LocationOf(JobId(piece.job_id()));
  if (!placed || placed->attempt != piece.attempt() ||
      placed->attachment != attachment || !placed->manages_streams) {
    return;
  }
  const std::shared_ptr<OpenChannel> channel =
      switchboard_.Find(placed->channel);
  if (channel == nullptr) return;
  v1::MasterMessage message;
  *AddClientUpdate(piece.job_id(), *placed, message).mutable_input() = piece;
  channel->SendOnceWelcomed(std::move(message));
}

std::optional<SteadyTime> SchedulerLoop::StepOnce(std::vector<Input>& inputs,
                                                  StepResult stride) {
  std::unique_lock lock(scheduler_mutex_);
  if (scheduler_ == nullptr) {
    const absl::Status trouble = trouble_;
    switchboard_.CloseAll(trouble);
    lock.unlock();
    for (const auto& [call, done] : stride.callers) done(trouble);
    return std::nullopt;
  }

  std::vector<OutputChunk> output;
  std::vector<ChannelId> closed;
  for (Input& input : inputs) {
    if (auto* from = std::get_if<input::FromWorker>(&input))
      TakeOutput(*from, output);
    if (auto* gone = std::get_if<input::ChannelClosed>(&input))
      closed.push_back(gone->channel);
  }
  // A rebuild may have closed a link since it was screened, and a new scheduler
  // must not greet it.
  std::erase_if(inputs, [this](const Input& input) {
    const auto* from = std::get_if<input::FromWorker>(&input);
    return from != nullptr && switchboard_.Find(from->channel) == nullptr;
  });
  const Instant now = Instant::Now();
  stride.step = scheduler_->Run(now, inputs);
  stride.step.commit.output = std::move(output);
  for (const ChannelId channel : closed)
    switchboard_.Close(channel, absl::CancelledError("the worker hung up"));

  const std::optional<Duration> wake_after = stride.step.wake_after;
  if (!stride.step.commit.empty() || !stride.step.replies.empty() ||
      !stride.step.worker_updates.empty()) {
    const std::lock_guard strides_lock(mutex_);
    strides_.push_back(std::move(stride));
  }
  lock.unlock();
  strode_.notify_one();
  return wake_after ? std::optional(now.steady + *wake_after) : std::nullopt;
}

void SchedulerLoop::TakeOutput(input::FromWorker& from,
                               std::vector<OutputChunk>& output) {
  const std::shared_ptr<OpenChannel> channel =
      from.message.output().empty() ? nullptr : switchboard_.Find(from.channel);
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
    output.push_back({{job, *attempt, stream},
                      chunk.offset(),
                      std::move(*chunk.mutable_data()),
                      marks.SerializeAsString(),
                      scheduler_->OutputLimitOf(job)});
  }
}

void SchedulerLoop::CommitLoop() {
  while (true) {
    std::unique_lock lock(mutex_);
    strode_.wait(lock, [this] { return !strides_.empty() || loop_ended_; });
    if (strides_.empty()) return;
    std::vector<StepResult> strides = std::exchange(strides_, {});
    lock.unlock();

    std::vector<Commit*> commits;
    for (StepResult& stride : strides) {
      if (!stride.step.commit.empty()) commits.push_back(&stride.step.commit);
    }
    health_.BeginCommit(RoughBytes(commits));
    absl::Status status = Write(commits);
    if (status.ok()) status = context_.store.CheckLeading();
    if (status.ok()) status = Release(strides, commits);
    health_.EndCommit();
    if (!status.ok()) Rebuild(status, std::move(strides));
  }
}

absl::Status SchedulerLoop::Write(std::span<Commit* const> commits) {
  if (commits.empty()) return absl::OkStatus();
  const SteadyTime start = Instant::Now().steady;
  DROVER_ASSIGN_OR_RETURN(Rows rows, LayOut(commits, head_, context_.store));
  const StoreHead head = rows.head;
  DROVER_RETURN_IF_ERROR(context_.store.Write(std::move(rows)));
  const std::lock_guard lock(mutex_);
  statistics_.commit_time.Observe(Instant::Now().steady - start);
  statistics_.commit_changes.Observe(
      static_cast<double>(head.last_change - head_.last_change));
  head_ = head;
  return absl::OkStatus();
}

absl::Status SchedulerLoop::Release(std::vector<StepResult>& strides,
                                    std::span<Commit* const> commits) {
  // Workers first, as they may be idle.
  absl::Status delivered;
  {
    const std::shared_ptr<const Catalog> latest = catalog();
    AssignmentSender sender(context_.store, switchboard_, options_,
                            latest->keys, commits);
    for (const StepResult& stride : strides) {
      for (const auto& [channel, update] : stride.step.worker_updates) {
        if (delivered.ok()) delivered = sender.Deliver(channel, update);
        if (update.dispatches.empty()) continue;
        const std::lock_guard lock(mutex_);
        statistics_.dispatch_size.Observe(
            static_cast<double>(update.dispatches.size()));
      }
    }
  }
  for (StepResult& stride : strides) {
    for (Reply& reply : stride.step.replies) {
      const auto caller = stride.callers.extract(reply.call);
      caller.mapped()(reply.status.ok()
                          ? absl::StatusOr<Reply>(std::move(reply))
                          : reply.status);
    }
    LogCommit(stride.step.commit);
  }
  if (!commits.empty()) context_.commit_bus.Publish(commits, head_.last_change);
  return delivered;
}

void SchedulerLoop::Rebuild(const absl::Status& cause,
                            std::vector<StepResult> lost) {
  Log(LogLevel::kError, "the store failed",
      {{"why", std::string(cause.message())}});
  const absl::Status trouble = ForClients(cause);
  health_.NoteFailure(trouble);
  std::unique_ptr<Scheduler> discarded;
  {
    const std::scoped_lock lock(scheduler_mutex_, mutex_);
    discarded = std::move(scheduler_);
    trouble_ = trouble;
    std::ranges::move(strides_, std::back_inserter(lost));
    strides_.clear();
  }
  discarded.reset();
  switchboard_.CloseAll(trouble);
  for (const StepResult& stride : lost) {
    for (const auto& [call, done] : stride.callers) done(trouble);
  }
  for (Duration pause = kFirstRebuildPause;;
       pause = std::min(2 * pause, kLongestRebuildPause)) {
    if (std::unique_lock lock(mutex_);
        strode_.wait_for(lock, pause, [this] { return loop_ended_; }))
      return;
    if (Install(/*same_process=*/true).ok()) break;
  }
  Log(LogLevel::kInfo, "recovered from the store");
}

absl::Status SchedulerLoop::Install(bool same_process) {
  std::unique_lock lock(scheduler_mutex_);
  auto counters = std::make_unique<JobCounters>(*counters_);
  lock.unlock();
  DROVER_ASSIGN_OR_RETURN(
      Recovered recovered,
      Recover(context_.store, options_, catalog(), same_process, *counters));
  head_ = recovered.head;
  context_.commit_bus.SkipTo(head_.last_change);
  lock.lock();
  counters_ = std::move(counters);
  scheduler_ = std::move(recovered.scheduler);
  trouble_ = absl::OkStatus();
  epoch_ = head_.epoch;
  health_.NoteRecovery();
  // It may have changed meanwhile; and this makes the first step.
  const std::lock_guard catalog_lock(mutex_);
  switchboard_.Post({input::Reconfigure{catalog_}});
  return absl::OkStatus();
}

}  // namespace drover
