// A stand-in for a master, for tests of a Worker.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "server/channel/channel.h"

namespace drover {

// A master that records its worker's messages and checks them against the
// protocol. Every assignment has ticket 1. Thread-safe.
class FakeMaster : public Endpoint,
                   public std::enable_shared_from_this<FakeMaster> {
 public:
  struct Job {
    std::vector<v1::Report> reports;
    std::string out;
    std::string err;

    bool ended() const {
      return !reports.empty() &&
             (reports.back().kind() == v1::Report::ENDED ||
              reports.back().kind() == v1::Report::RETURNED);
    }
  };

  struct Received {
    std::vector<v1::Hello> hellos;
    v1::Offer offer;
    v1::Credit credit;
    std::map<int64_t, Job> jobs;
    std::map<uint64_t, v1::Finding> findings;
    int jobs_ended = 0;
    int messages = 0;
    int repeats = 0;  // Messages whose sequence had been seen.
    int64_t unacknowledged_output = 0;
    bool goodbye = false;
  };

  static constexpr int64_t kOutputCredit = 300'000;

  std::shared_ptr<MasterInbox> Open(
      std::shared_ptr<WorkerInbox> worker) override {
    const std::lock_guard lock(mutex_);
    worker_ = std::move(worker);
    return std::make_shared<Receiver>(shared_from_this());
  }

  void Send(v1::MasterMessage message) {
    const std::lock_guard lock(mutex_);
    worker_->Send(std::move(message));
  }

  void Disconnect() {
    const std::lock_guard lock(mutex_);
    worker_->Close(absl::UnavailableError("cut by the test"));
  }

  void SetAcknowledging(bool on) {
    const std::lock_guard lock(mutex_);
    acknowledging_ = on;
    Acknowledge();
  }

  // Waits until `condition` holds of what was received, and returns a copy.
  template <typename Condition>
  Received Await(Condition condition) {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(changed_.wait_for(lock, std::chrono::seconds(90),
                                  [&] { return condition(received_); }));
    return received_;
  }

  Received received() {
    return Await([](const Received&) { return true; });
  }

 private:
  class Receiver : public MasterInbox {
   public:
    explicit Receiver(std::shared_ptr<FakeMaster> master)
        : master_(std::move(master)) {}
    void Send(v1::WorkerMessage message) override { master_->Receive(message); }
    void Close(absl::Status /*reason*/) override {}

   private:
    const std::shared_ptr<FakeMaster> master_;
  };

  void Receive(const v1::WorkerMessage& message) {
    const std::string wire = message.SerializeAsString();
    EXPECT_LE(wire.size(), 3U << 20U);
    EXPECT_TRUE(v1::WorkerMessage().ParseFromString(wire)) << "not UTF-8";
    const std::lock_guard lock(mutex_);
    ++received_.messages;
    if (message.has_hello()) {
      EXPECT_TRUE(message.has_offer() && message.has_credit());
      received_.hellos.push_back(message.hello());
      v1::MasterMessage welcome;
      welcome.mutable_welcome()->set_output_credit_bytes(kOutputCredit);
      worker_->Send(std::move(welcome));
    }
    if (message.has_offer()) received_.offer = message.offer();
    if (message.has_credit()) received_.credit = message.credit();
    if (message.sequence() != 0 && message.sequence() <= sequence_) {
      ++received_.repeats;
    } else {
      Record(message);
    }
    Acknowledge();
    changed_.notify_all();
  }

  void Record(const v1::WorkerMessage& message) {
    sequence_ = std::max(sequence_, message.sequence());
    received_.goodbye = received_.goodbye || message.goodbye();
    for (const v1::Output& output : message.output()) {
      Job& job = received_.jobs[output.job_id()];
      std::string& text =
          output.stream() == v1::Output::STDOUT ? job.out : job.err;
      EXPECT_FALSE(job.ended()) << "output after the end";
      EXPECT_EQ(output.offset(), std::ssize(text));
      EXPECT_FALSE(output.data().empty());
      EXPECT_LE(output.data().size(), kMaxOutputChunkBytes);
      text += output.data();
      received_.unacknowledged_output += std::ssize(output.data());
      EXPECT_LE(received_.unacknowledged_output, kOutputCredit);
    }
    for (const v1::Report& report : message.reports()) {
      Job& job = received_.jobs[report.job_id()];
      EXPECT_FALSE(job.ended()) << "a report after the end";
      job.reports.push_back(report);
      if (job.ended()) ++received_.jobs_ended;
    }
    for (const v1::Finding& finding : message.findings()) {
      received_.findings[finding.id()] = finding;
    }
  }

  void Acknowledge() {
    if (!acknowledging_ || acknowledged_ == sequence_) return;
    v1::MasterMessage message;
    message.set_acknowledged(acknowledged_ = sequence_);
    received_.unacknowledged_output = 0;
    worker_->Send(std::move(message));
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  // All guarded by mutex_.
  std::shared_ptr<WorkerInbox> worker_;
  Received received_;
  bool acknowledging_ = true;
  uint64_t sequence_ = 0;
  uint64_t acknowledged_ = 0;
};

}  // namespace drover
