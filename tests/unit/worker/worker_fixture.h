// The fixture for tests of a whole Worker.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "server/worker/worker.h"
#include "tests/unit/worker/fake_master.h"

namespace drover {

// A worker with one slot, joined to a FakeMaster. Its task `hang` ignores its
// stop token and returns "released" after Release().
class WorkerTest : public ::testing::Test {
 protected:
  using Received = FakeMaster::Received;

  WorkerTest() {
    options_.config.base_env = {{"PATH", "/usr/bin:/bin"}};
    options_.handlers["hang"] = [released = released_](JobContext&) {
      released->wait(false);
      return std::string("released");
    };
  }
  ~WorkerTest() override { Release(); }

  void Start() {
    auto worker = Worker::Start(options_);
    ASSERT_TRUE(worker.ok()) << worker.status();
    worker_ = *std::move(worker);
    worker_->AddMaster("fake", master_);
    master_->Await(
        [](const Received& received) { return !received.hellos.empty(); });
  }

  void Release() {
    *released_ = true;
    released_->notify_all();
  }

  static v1::Assignment NewAssignment(int64_t id) {
    v1::Assignment assignment;
    assignment.set_job_id(id);
    assignment.set_ticket(1);
    assignment.set_attempt(2);
    return assignment;
  }

  static v1::Assignment Task(int64_t id, const std::string& name,
                             const std::vector<std::string>& args = {}) {
    v1::Assignment assignment = NewAssignment(id);
    assignment.mutable_task()->set_name(name);
    assignment.mutable_task()->mutable_args()->Add(args.begin(), args.end());
    return assignment;
  }

  void Assign(const std::vector<v1::Assignment>& assignments) {
    v1::MasterMessage message;
    message.mutable_assignments()->Add(assignments.begin(), assignments.end());
    master_->Send(std::move(message));
  }

  void Stop(int64_t id) {
    v1::MasterMessage message;
    message.add_stops()->set_job_id(id);
    message.mutable_stops(0)->set_ticket(1);
    master_->Send(std::move(message));
  }

  v1::Finding Inspect(int64_t id) {
    v1::MasterMessage message;
    message.add_inspections()->set_id(++inspections_);
    message.mutable_inspections(0)->set_job_id(id);
    master_->Send(std::move(message));
    return master_
        ->Await([&](Received& h) { return h.findings.contains(inspections_); })
        .findings[inspections_];
  }

  // Waits for the job's first report of that kind, and returns it.
  v1::Report Await(int64_t id, v1::Report::Kind kind) {
    v1::Report found;
    master_->Await([&](Received& received) {
      const FakeMaster::Job& job = received.jobs[id];
      const auto at = std::ranges::find(job.reports, kind, &v1::Report::kind);
      if (at != job.reports.end()) found = *at;
      return at != job.reports.end() || job.ended();
    });
    EXPECT_EQ(found.kind(), kind) << "job " << id << ": " << ReportKinds(id);
    return found;
  }

  v1::Result RunToEnd(const v1::Assignment& assignment) {
    Assign({assignment});
    return Await(assignment.job_id(), v1::Report::ENDED).result();
  }

  // The kinds of the job's reports so far, such as "STARTED STUCK".
  std::string ReportKinds(int64_t id) {
    Received received = master_->received();
    std::string kinds;
    for (const v1::Report& report : received.jobs[id].reports) {
      kinds +=
          (kinds.empty() ? "" : " ") + v1::Report::Kind_Name(report.kind());
    }
    return kinds;
  }

  template <typename Condition>
  void AwaitStatus(Condition condition) {
    for (int i = 0; !condition(worker_->Status()); ++i) {
      ASSERT_LT(i, 30'000) << worker_->Status().DebugString();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  // Waits until the watchdog has seen the attempt in slot 0 run for `seconds`.
  void AwaitRunningFor(int seconds) {
    AwaitStatus([&](const v1::Worker& status) {
      return status.limbo_size() > 0 ||
             status.slots(0).duration().seconds() >= seconds;
    });
  }

  const std::shared_ptr<std::atomic<bool>> released_ =
      std::make_shared<std::atomic<bool>>(false);
  const std::shared_ptr<FakeMaster> master_ = std::make_shared<FakeMaster>();
  WorkerOptions options_;
  std::unique_ptr<Worker> worker_;
  uint64_t inspections_ = 0;
};

}  // namespace drover
