// Tests a master that stops, or whose store hangs or fails, in the middle of
// calls.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <future>
#include <latch>
#include <thread>

#include "server/master/master.h"
#include "server/store/memory/memory_store.h"
#include "tests/borrowed_store.h"
#include "tests/unit/master/master_fixture.h"

namespace drover {
namespace {

using namespace std::chrono_literals;

// A memory store that calls the test's hooks.
class HookedStore final : public FakeStore {
 public:
  ~HookedStore() override { on_close(); }

  absl::Status Write(Rows rows) override {
    const absl::Status status = before_write();
    return status.ok() ? real_->Write(std::move(rows)) : status;
  }
  bool MayHaveRequest(std::string_view /*id*/) const override {
    return may_have_request();
  }

  std::function<absl::Status()> before_write = [] { return absl::OkStatus(); };
  std::function<bool()> may_have_request = [] { return true; };
  std::function<void()> on_close = [] {};
};

FutureAnswer<v1::ScheduleResponse> ScheduleOne(
    Master& master, const std::string& request_id = "") {
  v1::ScheduleRequest request;
  request.set_request_id(request_id);
  request.add_jobs()->mutable_task()->set_name("noop");
  return CallMaster(master, &Master::Schedule, request.SerializeAsString());
}

void AwaitCondition(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(1ms);
}

TEST(Lifetime, StopWaitsForACallThatIsUsingTheStore) {
  HookedStore store;
  std::latch entered(1);
  std::latch may_leave(1);
  std::atomic<int> uses = 0;
  store.may_have_request = [&] {
    entered.count_down();
    may_leave.wait();
    ++uses;
    return false;
  };
  const auto master = Master::Start(Borrow(store), {}, {}).value();
  const std::jthread caller(
      [&] { ScheduleOne(*master, "id").Get().IgnoreError(); });
  entered.wait();
  auto uses_when_stopped = std::async(std::launch::async, [&] {
    master->Stop();
    return uses.load();
  });
  AwaitCondition([&] { return !master->Health().ok(); });
  may_leave.count_down();
  EXPECT_EQ(uses_when_stopped.get(), 1);
  EXPECT_EQ(ScheduleOne(*master, "late").Get().status(), ShuttingDown());
  EXPECT_EQ(uses, 1);
}

TEST(Lifetime, StopClosesTheStoreAlthoughTheMasterStaysInMemory) {
  bool closed = false;
  auto store = std::make_unique<HookedStore>();
  store->on_close = [&] { closed = true; };
  const auto master = Master::Start(std::move(store), {}, {}).value();
  EXPECT_TRUE(ScheduleOne(*master).Get().ok());
  EXPECT_FALSE(closed);
  master->Stop();
  EXPECT_TRUE(closed);
  EXPECT_EQ(ScheduleOne(*master, "late").Get().status(), ShuttingDown());
  EXPECT_EQ(master->Health(), ShuttingDown());
  EXPECT_EQ(master->Status().status(), ShuttingDown());
  EXPECT_EQ(master->ReadSavedStates("").status(), ShuttingDown());
}

TEST(Lifetime, RefusedSuspensionIsAnsweredUnderNoLock) {
  HookedStore store;
  std::latch may_write(1);
  store.before_write = [&] {
    may_write.wait();
    return absl::OkStatus();
  };
  const auto master =
      Master::Start(Borrow(store), {}, {}, {.hang_after = 10ms}).value();
  ScheduleOne(*master);
  AwaitCondition([&] { return !master->Health().ok(); });
  v1::UpdateAttachmentRequest request;
  request.set_name("0123456789abcdef0123456789abcdef");
  request.set_suspended(true);
  // The second call would deadlock on any lock that the first one still held.
  FutureAnswer<v1::UpdateAttachmentResponse> second;
  master->UpdateAttachment(request, [&](const auto& /*refusal*/) {
    master->UpdateAttachment(request, second.Callback());
  });
  may_write.count_down();
  EXPECT_TRUE(absl::IsUnavailable(second.Get().status()));
}

TEST(Lifetime, EndpointThatOutlivesItsMasterRefusesWorkers) {
  auto master = Master::Start(MakeMemoryStore(), {}, {}).value();
  const std::shared_ptr<Endpoint> endpoint = master->LocalEndpoint();
  const auto early = std::make_shared<RecordingInbox>();
  const std::shared_ptr<MasterInbox> inbox = endpoint->Open(early);
  master.reset();
  EXPECT_EQ(early->reason, ShuttingDown());
  inbox->Send({});
  const auto late = std::make_shared<RecordingInbox>();
  endpoint->Open(late);
  EXPECT_EQ(late->reason, ShuttingDown());
}

TEST(Lifetime, RequestThatWasCheckedBeforeARebuildIsNotAcceptedAfterIt) {
  HookedStore store;
  std::atomic<bool> fails = true;
  store.before_write = [&] {
    return fails.exchange(false) ? absl::UnavailableError("lost")
                                 : absl::OkStatus();
  };
  std::unique_ptr<Master> master;
  store.may_have_request = [&] {
    EXPECT_FALSE(ScheduleOne(*master).Get().ok());
    AwaitCondition([&] { return master->Health().ok(); });
    return false;
  };
  master = Master::Start(Borrow(store), {}, {}).value();
  EXPECT_EQ(ScheduleOne(*master, "id").Get().status().message(),
            "the server has reloaded its store");
}

TEST(Health, HangIsNamedAndRefusesCallsUntilItEnds) {
  HookedStore store;
  std::latch may_write(1);
  store.before_write = [&] {
    may_write.wait();
    return absl::OkStatus();
  };
  const auto master =
      Master::Start(Borrow(store), {}, {},
                    {.hang_after = 10ms,
                     .describe_thread = [](pid_t) { return "it waits"; }})
          .value();
  auto held = ScheduleOne(*master);
  AwaitCondition([&] { return !master->Health().ok(); });
  EXPECT_THAT(std::string(ScheduleOne(*master).Get().status().message()),
              testing::MatchesRegex(
                  "a write to the store has not returned for .*: it waits"));
  may_write.count_down();
  EXPECT_TRUE(held.Get().ok());
  AwaitCondition([&] { return master->Health().ok(); });
}

TEST(Health, StoreThatKeepsFailingIsUnhealthyBetweenFailuresToo) {
  const HookedStore store;
  int failures = 0;
  StoreHealth health(store, {.on_failure = [&] { ++failures; }});
  const absl::Status cause = absl::UnavailableError("EIO");
  health.NoteFailure(cause);
  EXPECT_EQ(health.Check(), cause);
  health.NoteRecovery();
  EXPECT_EQ(health.Check(), absl::OkStatus());
  health.NoteFailure(cause);
  health.NoteRecovery();
  EXPECT_EQ(health.Check(), cause);
  EXPECT_EQ(failures, 2);
}

}  // namespace
}  // namespace drover
