// Tests that the master's queues and tables are bounded, and that their errors
// state the limit.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <latch>
#include <random>

#include "server/channel/protocol.h"
#include "server/master/core/commit_bus.h"
#include "server/master/core/executor.h"
#include "server/master/core/worker_channels.h"
#include "server/master/master.h"
#include "server/store/memory/memory_store.h"
#include "tests/borrowed_store.h"
#include "tests/unit/master/master_fixture.h"

namespace drover {
namespace {

using testing::HasSubstr;

struct CountingSubscriber final : Subscriber {
  void Notify(std::span<const record::Change* const> events) override {
    count += events.size();
  }
  void Abort(const absl::Status& /*reason*/) override {}

  size_t count = 0;
};

TEST(MasterLimits, OpenWaitsAndTheirIdsAreLimited) {
  const auto store = MakeMemoryStore();
  Executor readers("idle", /*threads=*/0);
  CommitBus commit_bus(*store, readers);
  const auto subscriber = std::make_shared<CountingSubscriber>();
  EXPECT_THAT(commit_bus.Subscribe(subscriber, std::vector<JobId>(10'000'001))
                  .ToString(),
              HasSubstr("10 million job ids"));
  ASSERT_TRUE(commit_bus.Subscribe(subscriber, std::array{JobId(1)}).ok());
  const auto another = [&] {
    return commit_bus.Subscribe(std::make_shared<CountingSubscriber>(),
                                std::array{JobId(1)});
  };
  for (int i = 1; i < 100'000; ++i) ASSERT_TRUE(another().ok());
  EXPECT_THAT(another().ToString(),
              HasSubstr("the limit is 100,000 open waits"));
  commit_bus.Unsubscribe(subscriber.get());
  EXPECT_TRUE(another().ok());
}

TEST(MasterLimits, SubscribersThatLeaveInAnyOrderLeaveTheOthersSubscribed) {
  const auto store = MakeMemoryStore();
  Executor readers("idle", /*threads=*/0);
  CommitBus commit_bus(*store, readers);
  Commit commit;
  for (int job = 1; job <= 4; ++job)
    commit.changes.emplace_back().set_job_id(int64_t{40} * job);
  std::minstd_rand random(1);
  std::vector<std::pair<std::shared_ptr<CountingSubscriber>, size_t>> all;
  for (int i = 0; i < 60; ++i) {
    std::vector<JobId> jobs;
    for (int job = 1; job <= 4; ++job) {
      if (random() % 2 == 0) jobs.emplace_back(40 * job);
    }
    all.emplace_back(std::make_shared<CountingSubscriber>(), jobs.size());
    ASSERT_TRUE(commit_bus.Subscribe(all.back().first, jobs).ok());
  }
  std::ranges::shuffle(all, random);
  for (auto& [leaving, its_jobs] : all) {
    commit_bus.Unsubscribe(leaving.get());
    its_jobs = 0;
    commit_bus.Publish(std::array{&commit}, ChangeId());
    for (const auto& [subscriber, jobs] : all)
      ASSERT_EQ(std::exchange(subscriber->count, 0), jobs);
  }
}

TEST(MasterLimits, ReadsThatWaitForTheStoreAreLimited) {
  Executor readers("idle", /*threads=*/0);
  for (int i = 0; i < 100'000; ++i) ASSERT_TRUE(readers.Post([] {}).ok());
  const absl::Status refusal = readers.Post([] {});
  EXPECT_TRUE(absl::IsUnavailable(refusal));
  EXPECT_THAT(refusal.ToString(), HasSubstr("100,000 calls"));
}

TEST(MasterLimits, WorkersAreLimited) {
  WorkerChannels channels(std::make_shared<InputQueue>());
  const auto worker = std::make_shared<RecordingInbox>();
  for (int i = 0; i < 10'000; ++i) channels.Open(worker, /*local=*/false);
  EXPECT_TRUE(worker->reason.ok());
  channels.Open(worker, /*local=*/false);
  EXPECT_THAT(worker->reason.ToString(),
              HasSubstr("the limit is 10,000 workers"));
}

TEST(MasterLimits, WorkerIsNotReadWhileSixteenMebibytesAreUnacknowledged) {
  UnacknowledgedMessages unacknowledged;
  v1::WorkerMessage message;
  for (int sequence = 1; sequence <= 16; ++sequence) {
    EXPECT_FALSE(unacknowledged.full());
    message.set_sequence(sequence);
    ASSERT_TRUE(unacknowledged.Add(message, kMiB).ok());
  }
  EXPECT_TRUE(unacknowledged.full());
  unacknowledged.Acknowledge(1);
  EXPECT_FALSE(unacknowledged.full());
}

// A store whose writes block until `opened` is counted down.
class BlockedStore final : public FakeStore {
 public:
  absl::Status Write(Rows rows) override {
    opened.wait();
    return real_->Write(std::move(rows));
  }

  std::latch opened{1};
};

TEST(MasterLimits, NewJobsThatWaitForTheStoreAreLimited) {
  BlockedStore store;
  // Under a sanitizer the store is blocked for seconds, which is not a hang.
  const std::unique_ptr<Master> master =
      Master::Start(Borrow(store), {}, {},
                    {.hang_after = std::chrono::hours(1)})
          .value();
  v1::ScheduleRequest request;
  request.mutable_defaults()->mutable_task()->set_name("noop");
  for (int i = 0; i < 10; ++i)
    request.add_jobs()->mutable_task()->set_payload(
        std::string(1'000'000, 'p'));
  const auto schedule = [&] {
    return CallMaster(*master, &Master::Schedule, request.SerializeAsString());
  };
  std::array<FutureAnswer<v1::ScheduleResponse>, 27> fitting;
  std::ranges::generate(fitting, schedule);
  auto surplus = schedule();
  store.opened.count_down();

  const absl::Status refusal = surplus.Get().status();
  EXPECT_TRUE(absl::IsUnavailable(refusal));
  EXPECT_THAT(refusal.ToString(), HasSubstr("256 MiB of requests"));
  for (auto& answer : fitting) EXPECT_TRUE(answer.Get().ok());
  EXPECT_TRUE(schedule().Get().ok());
}

}  // namespace
}  // namespace drover
