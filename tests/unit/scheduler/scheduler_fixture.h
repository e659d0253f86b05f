// A test fixture that runs a scheduler over a memory store on a fake clock,
// with helpers that act as its clients and its workers.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "google/protobuf/text_format.h"
#include "server/model/schedule_request.h"
#include "tests/sim/stored_scheduler.h"

namespace drover {

// A helper that acts runs a step and commits it at once. A helper that looks at
// a job reads it back from the store. Messages are in Protobuf's text format.
class SchedulerTest : public testing::Test {
 protected:
  using Jobs = std::vector<JobId>;

  struct Worker {
    std::string name;
    std::string instance;
    int32_t slots = 0;
    int32_t ahead = 0;
    std::string offer;
    ChannelId channel;
    // The assignments that it has not yet ended or returned.
    std::map<JobId, Dispatch> held;
    Jobs stops;
    Jobs recalls;
    // Its stuck attempts, each of which has had its slot replaced.
    Jobs limbo;
    std::optional<absl::Status> closed;
    // If this is set, the worker states its size, and hangs are contained.
    std::optional<int32_t> max_limbo;
    SuspectList suspects;
    // What it was last told of each attempt's lending, and of the room wanted.
    std::map<JobId, bool> lending;
    Size wanted;
  };

  static constexpr char kOffer[] =
      "tasks: ['noop', 'probe', 'page'] has_watchdog: true";

  template <typename Message>
  static Message Parse(const std::string& text) {
    Message message;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
    return message;
  }

  void SetUp() override { Restart(); }

  // Restarts with the current `options_` and `catalog_`. The local worker dies.
  void Restart() {
    master_.Restart(options_, std::make_shared<Catalog>(catalog_),
                    sim::At(now_), /*same_process=*/false);
    Run({});
  }

  void Reconfigure() {
    Run({input::Reconfigure{std::make_shared<Catalog>(catalog_)}});
  }

  // Runs steps only at the times that the scheduler has asked for.
  void AdvanceTime(Duration time) {
    const Duration end = now_ + time;
    while (wake_ && *wake_ <= end) {
      now_ = *wake_;
      Run({});
    }
    now_ = end;
  }

  // Reads the store now. The result can be given to the scheduler later.
  input::Submit MakeSubmit(const std::vector<std::string>& specs) {
    v1::ScheduleRequest request;
    request.mutable_defaults()->mutable_task()->set_name("noop");
    for (const std::string& spec : specs)
      *request.add_jobs() = Parse<v1::JobSpec>(spec);
    return master_.MakeSubmit(
        CallId(1),
        ParseSchedule(request.SerializeAsString(), catalog_).value());
  }

  Reply TrySubmit(const std::string& spec, int count) {
    return Call(MakeSubmit(std::vector(count, spec)));
  }

  static std::string DependsOn(const Jobs& jobs) {
    std::string text;
    for (const JobId job : jobs)
      text += " depends_on: " + std::to_string(job.value());
    return text;
  }

  // Submits `count` equal jobs, and returns the first one's id.
  JobId Submit(const std::string& spec = "", int count = 1) {
    const Reply reply = TrySubmit(spec, count);
    sim::Must(reply.status);
    return reply.accepted.jobs.first;
  }

  Reply Cancel(JobId job) { return Call(input::Cancel{CallId(1), {job}}); }

  Reply Reschedule(const Jobs& jobs, bool all_or_nothing = true) {
    return Call(master_.MakeReschedule(CallId(1), jobs, all_or_nothing));
  }

  void SetPaused(const std::string& queue, bool paused) {
    sim::Must(Call(input::Pause{CallId(1), queue, paused}).status);
  }

  std::optional<input::Sweep> PlanSweep() {
    return master_.MakeSweep(CallId(1), catalog_.retention, sim::At(now_).wall);
  }

  void Sweep() {
    while (auto sweep = PlanSweep()) sim::Must(Call(*std::move(sweep)).status);
  }

  Reply Call(Input call) { return Run({std::move(call)}).replies.at(0); }

  // A worker named "local" counts as local, and so needs no heartbeat.
  Worker& AddWorker(const std::string& name, int32_t slots, int32_t ahead = 0,
                    const std::string& offer = kOffer) {
    const std::string instance = std::to_string(workers_.size());
    Worker& worker = workers_[instance] = {name, instance, slots, ahead, offer};
    Connect(worker);
    return worker;
  }

  // A worker that shares slots, with `more` in its offer.
  Worker& AddSizedWorker(const std::string& name, int32_t slots,
                         const std::string& more = "", int32_t ahead = 0) {
    return AddWorker(name, slots, ahead,
                     std::string(kOffer) + " runs_beyond_slots: true " + more);
  }

  void Connect(Worker& worker) {
    worker.channel = ++last_channel_;
    worker.suspects = nullptr;
    worker.lending.clear();
    v1::WorkerMessage message;
    *message.mutable_offer() = Parse<v1::Offer>(worker.offer);
    message.mutable_hello()->set_name(worker.name);
    message.mutable_hello()->set_instance(worker.instance);
    for (const auto& [job, dispatch] : worker.held) {
      v1::Ticket& ticket = *message.mutable_hello()->add_held();
      ticket.set_job_id(job.value());
      ticket.set_ticket(dispatch.ticket.number);
    }
    Send(worker, std::move(message));
  }

  void Disconnect(Worker& worker) {
    Run({input::ChannelClosed{worker.channel}});
  }

  void Send(Worker& worker, v1::WorkerMessage message = {}) {
    message.mutable_credit()->set_running(
        worker.slots + static_cast<int32_t>(worker.limbo.size()));
    message.mutable_credit()->set_ahead(worker.ahead);
    if (worker.max_limbo) {
      message.mutable_credit()->set_slots(worker.slots);
      message.mutable_credit()->set_max_limbo(*worker.max_limbo);
    }
    Run({input::FromWorker{worker.channel, worker.name == "local",
                           std::move(message)}});
  }

  void Report(Worker& worker, JobId job, const std::string& text) {
    v1::WorkerMessage message;
    v1::Report& report = *message.add_reports() = Parse<v1::Report>(text);
    report.set_job_id(job.value());
    if (report.ticket() == 0)
      report.set_ticket(worker.held.at(job).ticket.number);
    if (report.kind() == v1::Report::STUCK &&
        std::ranges::count(worker.limbo, job) == 0) {
      worker.limbo.push_back(job);
    }
    if (report.kind() == v1::Report::ENDED ||
        report.kind() == v1::Report::RETURNED) {
      worker.held.erase(job);
      std::erase(worker.limbo, job);
    }
    Send(worker, std::move(message));
  }

  void Start(Worker& worker, JobId job) {
    Report(worker, job, "kind: STARTED");
  }
  void Succeed(Worker& worker, JobId job) {
    Report(worker, job, "kind: ENDED");
  }
  void Hang(Worker& worker, JobId job) {
    Report(worker, job, "kind: STUCK diagnosis { summary: 'it hangs' }");
  }
  void Fail(Worker& worker, JobId job) {
    Report(worker, job, "kind: ENDED result { failure { reason: EXIT_CODE } }");
  }
  void EndAsStopped(Worker& worker, JobId job) {
    Report(worker, job,
           "kind: ENDED stopped: true result { failure { reason: SIGNAL } }");
  }

  // The jobs that the worker holds and that are not stuck, in order of id.
  static Jobs Active(const Worker& worker) {
    Jobs jobs;
    for (const auto& [job, dispatch] : worker.held) {
      if (std::ranges::count(worker.limbo, job) == 0) jobs.push_back(job);
    }
    return jobs;
  }

  v1::Job Get(JobId id) {
    v1::Job job = sim::Must(master_.Read().DescribeJob(id));
    master_.scheduler().Annotate(job, sim::At(now_).wall);
    return job;
  }

  // The state, then what it waits for or why it failed: "ACCEPTED SLOT".
  std::string Status(JobId id) {
    if (absl::IsNotFound(master_.Read().HistoryOf(id).status())) return "gone";
    const v1::Job job = Get(id);
    std::string status = v1::Job::State_Name(job.state());
    if (job.state() == v1::Job::ACCEPTED)
      status += " " + v1::Job::WaitingFor_Name(job.waiting_for());
    if (job.has_failure())
      status += " " + v1::Failure::Reason_Name(job.failure().reason());
    return status;
  }

  Step Run(std::vector<Input> inputs) {
    Step step = master_.scheduler().Run(sim::At(now_), inputs);
    master_.Write(std::array{&step.commit});
    wake_.reset();
    if (step.wake_after) wake_ = now_ + *step.wake_after;
    for (auto& [instance, worker] : workers_) {
      if (!step.worker_updates.contains(worker.channel)) continue;
      const WorkerUpdate& update = step.worker_updates.at(worker.channel);
      for (const Dispatch& dispatch : update.dispatches)
        worker.held[dispatch.ticket.job] = dispatch;
      for (const auto& [ticket, limit] : update.stuck_limits)
        worker.held.at(ticket.job).stuck_after = limit;
      for (const auto& [ticket, wait] : update.lendings)
        worker.lending[ticket.job] = wait == NestedWait::kExcused;
      worker.wanted = update.wanted.value_or(worker.wanted);
      if (update.suspects) worker.suspects = *update.suspects;
      for (const Ticket& stop : update.stops) worker.stops.push_back(stop.job);
      for (const Ticket& recall : update.recalls)
        worker.recalls.push_back(recall.job);
      worker.closed = update.close;
    }
    return step;
  }

  SchedulerOptions options_;
  Catalog catalog_;
  sim::StoredScheduler master_;
  Duration now_{0};
  std::optional<Duration> wake_;

 private:
  std::map<std::string, Worker> workers_;
  ChannelId last_channel_;
};

}  // namespace drover
