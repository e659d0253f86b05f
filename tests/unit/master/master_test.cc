// Tests a real master and worker in one process, on a store whose writes can be
// blocked or made to fail.

#include "server/master/master.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "server/worker/worker.h"
#include "tests/borrowed_store.h"
#include "tests/unit/master/master_fixture.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class UnreliableStore final : public FakeStore {
 public:
  enum class Mode { kWorking, kHeld, kFull, kLosingAnswers };

  void Set(Mode mode) {
    const std::lock_guard lock(mutex_);
    mode_ = mode;
    changed_.notify_all();
  }

  void WaitUntilHolding() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return holding_; });
  }

  absl::Status Write(Rows rows) override {
    std::unique_lock lock(mutex_);
    holding_ = mode_ == Mode::kHeld;
    changed_.notify_all();
    changed_.wait(lock, [this] { return mode_ != Mode::kHeld; });
    const Mode mode = mode_;
    lock.unlock();
    if (mode == Mode::kFull)
      return absl::ResourceExhaustedError("the disk is full");
    const absl::Status written = real_->Write(std::move(rows));
    return mode == Mode::kLosingAnswers
               ? absl::UnavailableError("the answer was lost")
               : written;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Mode mode_ = Mode::kWorking;
  bool holding_ = false;
};

using enum UnreliableStore::Mode;

v1::ScheduleRequest Jobs(const std::string& task, int count,
                         const std::string& request_id = "") {
  v1::ScheduleRequest request;
  request.set_request_id(request_id);
  for (int i = 0; i < count; ++i)
    request.add_jobs()->mutable_task()->set_name(task);
  return request;
}

class MasterTest : public testing::Test {
 protected:
  void SetUp() override {
    // Under a sanitizer a large commit takes seconds, which is not a hang.
    master_ = Master::Start(Borrow(store_), {}, {}, {.hang_after = 1h}).value();
    WorkerOptions options{.slots = 2};
    options.handlers["count"] = [this](JobContext&) {
      ++runs_;
      return std::string();
    };
    options.handlers["gate"] = [this](JobContext&) {
      ++runs_;
      runs_.notify_all();
      gate_open_.wait(false);
      return std::string();
    };
    worker_ = Worker::Start(std::move(options)).value();
    worker_->AddMaster("local", master_->LocalEndpoint());
    // This is job 1. Once it has run, the worker has joined and no commit is
    // pending.
    ASSERT_TRUE(WaitFor(Schedule(Jobs("noop", 1)).Get().value()).Get().ok());
  }

  void TearDown() override {
    store_.Set(kWorking);
    OpenGate();
  }

  void OpenGate() {
    gate_open_ = true;
    gate_open_.notify_all();
  }

  FutureAnswer<v1::WaitForAllResponse> WaitFor(
      const v1::ScheduleResponse& scheduled) {
    v1::WaitForAllRequest request;
    *request.mutable_job_ids() = scheduled.job_ids();
    return CallMaster(*master_, &Master::WaitForAll, request);
  }

  FutureAnswer<v1::ScheduleResponse> Schedule(
      const v1::ScheduleRequest& request) {
    return CallMaster(*master_, &Master::Schedule, request.SerializeAsString());
  }

  // Retries until the request is accepted, as a real client does.
  v1::ScheduleResponse ScheduleWithRetries(const v1::ScheduleRequest& request) {
    while (true) {
      if (auto answer = Schedule(request).Get(); answer.ok()) return *answer;
      std::this_thread::sleep_for(10ms);
    }
  }

  absl::StatusOr<v1::Job> GetJob(int64_t id) {
    v1::GetJobRequest request;
    request.set_id(id);
    return CallMaster(*master_, &Master::GetJob, request).Get();
  }

  std::atomic<int> runs_ = 0;
  std::atomic<bool> gate_open_ = false;
  UnreliableStore store_;
  std::unique_ptr<Master> master_;
  std::unique_ptr<Worker> worker_;
};

TEST_F(MasterTest, NothingIsAnsweredShownOrRunBeforeItIsDurable) {
  store_.Set(kHeld);
  auto scheduled = Schedule(Jobs("count", 1));
  store_.WaitUntilHolding();
  EXPECT_TRUE(absl::IsNotFound(GetJob(2).status()));
  EXPECT_FALSE(scheduled.ready());
  EXPECT_EQ(runs_, 0);

  store_.Set(kWorking);
  EXPECT_TRUE(WaitFor(scheduled.Get().value()).Get()->all_finished());
  EXPECT_EQ(runs_, 1);
}

TEST_F(MasterTest, RepeatThatOverlapsTheFirstRequestGetsTheSameAnswer) {
  store_.Set(kHeld);
  auto first = Schedule(Jobs("count", 2, "once"));
  store_.WaitUntilHolding();
  auto second = Schedule(Jobs("count", 2, "once"));
  store_.Set(kWorking);
  EXPECT_THAT(first.Get()->job_ids(), ElementsAre(2, 3));
  EXPECT_THAT(second.Get()->job_ids(), ElementsAre(2, 3));
  EXPECT_TRUE(absl::IsNotFound(GetJob(4).status()));
}

TEST_F(MasterTest, FullDiskRefusesNewWorkAndKeepsTheResultsOfRunningJobs) {
  const v1::ScheduleResponse running = Schedule(Jobs("gate", 1)).Get().value();
  auto wait = WaitFor(running);
  runs_.wait(0);
  store_.Set(kFull);
  OpenGate();
  const absl::Status refusal = Schedule(Jobs("count", 1)).Get().status();
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_THAT(std::string(refusal.message()), HasSubstr("the disk is full"));
  EXPECT_FALSE(wait.ready());

  store_.Set(kWorking);
  EXPECT_EQ(wait.Get()->jobs(0).state(), v1::Job::COMPLETED);
  EXPECT_EQ(runs_, 1);
}

TEST_F(MasterTest, RetryAfterACommitOfUnknownOutcomeMakesNoDuplicate) {
  store_.Set(kLosingAnswers);
  EXPECT_TRUE(
      absl::IsUnavailable(Schedule(Jobs("count", 3, "once")).Get().status()));
  store_.Set(kWorking);
  const v1::ScheduleResponse scheduled =
      ScheduleWithRetries(Jobs("count", 3, "once"));
  EXPECT_THAT(scheduled.job_ids(), ElementsAre(2, 3, 4));
  while (!WaitFor(scheduled).Get().ok()) {
  }
  EXPECT_EQ(runs_, 3);
}

TEST_F(MasterTest, ConcurrentWatchesAndWaitsSeeEveryJobThroughOnceAndInOrder) {
  constexpr int kClients = 4;
  std::vector<std::jthread> clients;
  clients.reserve(kClients);
  for (int i = 0; i < kClients; ++i) {
    clients.emplace_back([this] {
      for (int size = 1; size < 100; size += 7) {
        const v1::ScheduleResponse scheduled =
            ScheduleWithRetries(Jobs("count", size));
        auto wait = WaitFor(scheduled);
        v1::WatchRequest request;
        *request.mutable_job_ids() = scheduled.job_ids();
        std::map<int64_t, std::vector<int>> states;
        // Each message is read on a new stream, which resumes from the previous
        // stream's cursor.
        while (true) {
          const auto stream = master_->Watch(request);
          auto response = NextOf(*stream).Get().value();
          if (response->events().empty())
            response = NextOf(*stream).Get().value();
          stream->Cancel();
          if (!response) break;
          for (const v1::Event& event : response->events())
            states[event.job_id()].push_back(event.state());
          request.set_cursor(response->events().empty()
                                 ? response->cursor()
                                 : response->events().rbegin()->cursor());
        }
        EXPECT_TRUE(wait.Get()->all_finished());
        EXPECT_EQ(states.size(), size);
        for (const auto& [id, seen] : states) {
          EXPECT_THAT(seen, ElementsAre(v1::Job::ACCEPTED, v1::Job::STARTED,
                                        v1::Job::COMPLETED));
        }
      }
    });
  }
}

TEST_F(MasterTest, SavedStatesAreCommittedWithTheirBatchOrNotAtAll) {
  const v1::ScheduleRequest request = Jobs("noop", 3);
  const auto schedule = [&](const std::string& key) {
    FutureAnswer<v1::ScheduleResponse> answer;
    master_->ScheduleWithSavedStates(
        request,
        {{.key = key, .value = "v", .first_index = 1, .index_count = 2}},
        answer.Callback());
    return answer.Get().status();
  };
  store_.Set(kFull);
  EXPECT_FALSE(schedule("feed/lost").ok());
  store_.Set(kWorking);
  while (!schedule("feed/kept").ok()) std::this_thread::sleep_for(10ms);
  const std::vector<SavedState> saved_states =
      master_->ReadSavedStates("feed/").value();
  ASSERT_EQ(saved_states.size(), 1);
  EXPECT_EQ(saved_states[0].key(), "feed/kept");
  EXPECT_THAT(saved_states[0].jobs(), ElementsAre(3, 4));
}

TEST_F(MasterTest, HundredThousandSavedStatesAreWrittenReadAndDeleted) {
  const auto write = [&](const std::optional<std::string>& value, int count) {
    std::vector<SavedStateWrite> saved_states;
    saved_states.reserve(count);
    for (int i = 0; i < count; ++i)
      saved_states.push_back({"a/" + std::to_string(i), value});
    FutureAnswer<std::monostate> answer;
    master_->WriteSavedStates(std::move(saved_states), answer.Callback());
    return answer.Get().status();
  };
  EXPECT_TRUE(absl::IsInvalidArgument(write("v", 100'001)));
  ASSERT_TRUE(write("v", 100'000).ok());
  ASSERT_TRUE(write(std::nullopt, 10).ok());
  EXPECT_EQ(master_->ReadSavedStates("a/").value().size(), 99'990);
  EXPECT_TRUE(master_->ReadSavedStates("b").value().empty());
}

TEST_F(MasterTest, WatcherThatFallsBehindTheRemovalIsToldSo) {
  const auto stream = master_->Watch({});
  ASSERT_TRUE(NextOf(*stream).Get().ok());
  ASSERT_TRUE(WaitFor(ScheduleWithRetries(Jobs("noop", 1))).Get().ok());
  master_->Reconfigure({.retention = {.keep_for = 1us}});
  while (GetJob(2).ok()) std::this_thread::sleep_for(10ms);
  EXPECT_TRUE(absl::IsOutOfRange(NextOf(*stream).Get().status()));
}

TEST_F(MasterTest, FeedsAreListedAsLastReported) {
  std::vector<v1::Feed> feeds(2);
  feeds[1].set_problem(std::string(kMiB, 'x'));
  feeds.push_back(feeds[0]);
  master_->ReportFeeds(feeds);
  EXPECT_EQ(master_->Statistics().feeds_troubled, 1);
  v1::ListFeedsRequest request;
  const auto first =
      CallMaster(*master_, &Master::ListFeeds, request).Get().value();
  request.set_page_token(first.next_page_token());
  EXPECT_EQ(first.feeds_size(), 2);
  EXPECT_EQ(
      CallMaster(*master_, &Master::ListFeeds, request).Get()->feeds_size(), 1);
}

TEST_F(MasterTest, CancelledWaitEndsAndItsJobGoesOn) {
  const v1::ScheduleResponse running = Schedule(Jobs("gate", 1)).Get().value();
  auto wait = WaitFor(running);
  wait.pending->Cancel();
  EXPECT_TRUE(absl::IsCancelled(wait.Get().status()));
  OpenGate();
  EXPECT_EQ(WaitFor(running).Get()->jobs(0).state(), v1::Job::COMPLETED);
}

TEST_F(MasterTest, StopEndsOpenCallsAndRefusesLaterOnes) {
  auto wait = WaitFor(Schedule(Jobs("nobody-has-this", 1)).Get().value());
  const auto stream = master_->Watch({});
  ASSERT_TRUE(NextOf(*stream).Get().ok());
  master_->Stop();
  EXPECT_TRUE(absl::IsUnavailable(wait.Get().status()));
  EXPECT_TRUE(absl::IsUnavailable(NextOf(*stream).Get().status()));
  EXPECT_TRUE(absl::IsUnavailable(Schedule(Jobs("noop", 1)).Get().status()));
  EXPECT_TRUE(absl::IsUnavailable(GetJob(1).status()));
}

}  // namespace
}  // namespace drover
