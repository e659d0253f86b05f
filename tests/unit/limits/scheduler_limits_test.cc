// Tests the limits that keep the scheduler and its store small and fast,
// however many queues, resources, keys and workers clients name.

#include <random>

#include "absl/strings/str_cat.h"
#include "server/store/entry_table.h"
#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using testing::HasSubstr;

using SchedulerLimits = SchedulerTest;

TEST(ManyClasses, UnblockingRetriesOnlyThoseWhoseTurnHasCome) {
  constexpr int kClasses = 1000;
  JobCounters counters;
  const Catalog catalog;
  ReadyQueues ready(catalog, counters);
  const Refusal key{v1::Job::RESOURCE, "db"};
  for (int i = 1; i <= kClasses; ++i)
    ready.AddReady(
        ready.FindOrAdd({.queue = absl::StrCat(i % 7), .priority = i}),
        JobId(i), WallTime());
  while (ClassQueue* class_queue = ready.Next()) ready.Block(*class_queue, key);

  for (int left = kClasses; left > 0; --left) {
    ready.Unblock(key.reason, key.subject);
    ClassQueue* class_queue = ready.Next();
    ASSERT_NE(class_queue, nullptr);
    ready.EndTurn(*class_queue);
    ready.RemoveReady(*class_queue, *class_queue->ready.begin(), WallTime());
    ready.Remove(*class_queue);
    int refusals = 0;
    for (; ready.Next() != nullptr; ++refusals) ready.Block(*ready.Next(), key);
    ASSERT_EQ(refusals, left > 1 ? 1 : 0);
  }
  EXPECT_EQ(ready.bytes(), 0);
}

TEST_F(SchedulerLimits,
       JobsThatWaitForAResourceRunInTheOrderOfThoseThatWaitForASlot) {
  catalog_.resources["db"].limit = 1;
  Reconfigure();
  const auto run = [this](const std::string& name, int slots,
                          const char* resource) {
    std::minstd_rand random(7);
    const auto submit = [&] {
      const std::string own = absl::StrCat("queue: 'q", random() % 4, "' ");
      return Submit(absl::StrCat(
          own, "priority: ", random() % 9, " resources: '", resource,
          "' worker_labels { key: 'name' value: '", name, "' }"));
    };
    Worker& worker =
        AddWorker(name, slots, 0,
                  "tasks: 'noop' labels { key: 'name' value: '" + name + "' }");
    const JobId first = submit();
    for (int i = 0; i < 40; ++i) submit();
    std::vector<int64_t> order;
    while (!worker.held.empty()) {
      if (order.size() < 30) submit();
      order.push_back(Active(worker).at(0) - first);
      Succeed(worker, first + order.back());
    }
    return order;
  };
  const std::vector<int64_t> order = run("narrow", 1, "free");
  EXPECT_EQ(order.size(), 71);
  EXPECT_EQ(run("wide", 8, "db"), order);
}

TEST_F(SchedulerLimits,
       DistinctOptionsAndKeysAreLimitedAndPlainJobsStillGetIn) {
  options_.max_distinct_bytes = kMiB;
  Restart();
  const JobId cancelled = Submit("queue: 'old'");
  Cancel(cancelled);
  Submit();
  std::vector<std::string> specs;
  specs.reserve(128);
  for (int i = 0; i < 128; ++i)
    specs.push_back(
        absl::StrCat("unique_key: '", std::string(4090, 'k'), i, "'"));
  const JobId keyed = Call(MakeSubmit(specs)).accepted.jobs.first;

  for (const absl::Status& refusal : {TrySubmit("queue: 'new'", 1).status,
                                      TrySubmit("unique_key: 'k'", 1).status,
                                      Reschedule({cancelled}).status}) {
    EXPECT_TRUE(absl::IsResourceExhausted(refusal));
    EXPECT_THAT(refusal.ToString(), HasSubstr("the limit is 1 MiB"));
  }
  EXPECT_TRUE(TrySubmit("", 1).status.ok());
  for (int i = 0; i < 8; ++i) Cancel(keyed + i);
  EXPECT_TRUE(TrySubmit("queue: 'new'", 1).status.ok());
}

TEST_F(SchedulerLimits, RefusalOfAPauseNamesTheLimit) {
  std::vector<Input> pauses;
  for (size_t i = 0; i <= kMaxPausedQueues; ++i)
    pauses.emplace_back(input::Pause{CallId(i + 1), std::to_string(i)});
  EXPECT_THAT(Run(std::move(pauses)).replies.back().status.ToString(),
              HasSubstr("the limit is 10000 paused queues"));
}

TEST(IdleResources, StalestThatIsNeitherHeldNorConfiguredIsForgotten) {
  Catalog catalog;
  catalog.resources["configured"];
  const WorkerTable workers;
  Resources resources(catalog, workers, WallTime());
  KnownWorker worker;
  worker.identity.set_name("worker");
  const auto hang = [&](const std::string& name, bool ends) {
    const JobClass job_class{.resources = {name}};
    ClassQueue class_queue;
    class_queue.job_class = &job_class;
    const Resources::Holder holder{JobId(1), class_queue, worker};
    resources.Acquire(holder);
    resources.MarkHung(holder);
    if (ends)
      resources.Release(holder, /*hung=*/true, Resources::Ending::kOther);
  };
  hang("held", /*ends=*/false);
  for (const char* name :
       {"configured", "configured", "again", "stale", "stale", "again"})
    hang(name, /*ends=*/true);
  for (size_t i = 2; i < kMaxIdleResourcesWithHangs; ++i)
    hang(std::to_string(i), /*ends=*/true);
  resources.TakeChanges();
  EXPECT_EQ(resources.quarantined(), 3);

  hang("one more", /*ends=*/true);
  const Resources::Changes changes = resources.TakeChanges();
  ASSERT_EQ(changes.events.size(), 1);
  EXPECT_THAT(changes.events[0].message(),
              HasSubstr("stale is no longer quarantined: the limit is 10000"));
  EXPECT_TRUE(changes.records.back().gates().empty());
  EXPECT_FALSE(resources.Knows("stale"));
  EXPECT_TRUE(resources.Knows("held"));
  EXPECT_EQ(resources.quarantined(), 2);
}

TEST_F(SchedulerLimits, RecordOfADepartedWorkerGoesWithItsEvents) {
  catalog_.retention.keep_for = std::chrono::hours(1);
  const auto run_one_job_and_leave = [this](const std::string& name) {
    Worker& worker = AddWorker(name, 1);
    const JobId job = Submit();
    Succeed(worker, job);
    v1::WorkerMessage goodbye;
    goodbye.set_goodbye(true);
    Send(worker, goodbye);
    return job;
  };
  const auto records = [this] {
    return sim::Must(ReadRecoveredState(master_.Read().snapshot())).workers;
  };
  for (int i = 0; i < 11; ++i) run_one_job_and_leave("early");
  AdvanceTime(std::chrono::minutes(40));
  const JobId later = run_one_job_and_leave("later");
  run_one_job_and_leave("last");
  Sweep();
  EXPECT_EQ(records().size(), 13);

  AdvanceTime(std::chrono::minutes(40));
  Sweep();
  EXPECT_EQ(records().size(), 2);
  EXPECT_EQ(Get(later).attempts(0).worker(), "later");

  AdvanceTime(std::chrono::minutes(40));
  Sweep();
  EXPECT_EQ(records().size(), 1);
  Restart();
  AddWorker("next", 1);
  EXPECT_EQ(records().back().id(), 14);
}

}  // namespace
}  // namespace drover
