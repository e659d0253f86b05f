// The budget for unanswered requests. The tests reserve most of it themselves,
// so that a few requests are enough to fill it.

#include "server/master/calls/request_budget.h"
#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

using Budget = MasterOverGrpc;

RequestBudget::Reservation ReserveAllBut(size_t bytes) {
  return Must(RequestBudget::Reserve(256 * kMiB - bytes));
}

bool BudgetIsFull() { return !RequestBudget::Reserve(1).ok(); }

auto IsBusy() { return Fails(grpc::UNAVAILABLE, "256 MiB of requests"); }

TEST_F(Budget, WhenFullRefusesLargeRequestsUntilThereIsRoomAgain) {
  const int64_t job = local_.ScheduleJob();
  RequestBudget::Reservation others = ReserveAllBut(0);
  EXPECT_THAT(local_.BeginWait(job, 2000).Finish(), IsBusy());
  EXPECT_THAT(local_.TrySchedule(OneJob(2000)), IsBusy());
  others = {};
  EXPECT_EQ(local_.TrySchedule(OneJob(2000)), kOk);
}

TEST_F(Budget, WhenFullStillAdmitsSmallRequestsAndFeeds) {
  const auto others = ReserveAllBut(0);
  EXPECT_EQ(local_.TryListJobs(), kOk);
  EXPECT_EQ(local_.TrySchedule(), kOk);

  const auto answer = std::make_shared<std::promise<absl::Status>>();
  server_.master->ScheduleWithSavedStates(
      OneJob(2000), {},
      [answer](const auto& reply) { answer->set_value(reply.status()); });
  EXPECT_EQ(answer->get_future().get(), kOk);
}

TEST_F(Budget, BoundsSmallSchedulesToo) {
  const auto others = Must(RequestBudget::Reserve((256 + 64) * kMiB));
  EXPECT_THAT(local_.TrySchedule(), IsBusy());
  EXPECT_EQ(local_.TryListJobs(), kOk);
}

TEST_F(Budget, CountsALargeWaitUntilItIsAnswered) {
  const int64_t job = local_.ScheduleJob();
  const auto others = ReserveAllBut(10'000);
  OpenCall wait = local_.BeginWait(job, 2000);
  EXPECT_TRUE(Eventually(BudgetIsFull));
  local_.CancelJob(job);
  EXPECT_EQ(wait.Finish(), kOk);
  EXPECT_TRUE(Eventually([] { return !BudgetIsFull(); }));
}

TEST_F(Budget, CountsAScheduleOnceUntilItIsDurable) {
  const auto others = ReserveAllBut(150'000);
  server_.store->Pause();
  OpenCall first =
      local_.Begin(&v1::WorkManager::Stub::Schedule, OneJob(100'000));
  ASSERT_TRUE(Eventually([&] { return server_.store->write_waits(); }));
  ASSERT_FALSE(BudgetIsFull());
  OpenCall second =
      local_.Begin(&v1::WorkManager::Stub::Schedule, OneJob(100'000));
  ASSERT_TRUE(Eventually(BudgetIsFull));
  EXPECT_THAT(local_.TrySchedule(OneJob(100'000)), IsBusy());

  server_.store->Resume();
  EXPECT_EQ(first.Finish(), kOk);
  EXPECT_EQ(second.Finish(), kOk);
  // This fills the budget if even one byte of the Schedules is still counted.
  const auto rest = Must(RequestBudget::Reserve(149'999));
  EXPECT_FALSE(BudgetIsFull());
}

TEST_F(Budget, CountsAScheduleByItsSizeInMemory) {
  // Each job has a class of its own, with a copy of the default labels.
  v1::ScheduleRequest request;
  request.mutable_defaults()->mutable_task()->set_name("noop");
  (*request.mutable_defaults()->mutable_worker_labels())["label"] =
      std::string(2000, 'x');
  for (int i = 0; i < 100; ++i) request.add_jobs()->set_priority(i);
  ASSERT_LT(request.ByteSizeLong(), 3000);

  const auto others = ReserveAllBut(100'000);
  server_.store->Pause();
  OpenCall call = local_.Begin(&v1::WorkManager::Stub::Schedule, request);
  EXPECT_TRUE(Eventually([&] { return server_.store->write_waits(); }));
  EXPECT_TRUE(BudgetIsFull());
  server_.store->Resume();
  EXPECT_EQ(call.Finish(), kOk);
}

}  // namespace
}  // namespace drover
