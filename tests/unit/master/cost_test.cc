// Tests that idle watches and long calls cost other clients little. The cost is
// counted in reads of the store.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"
#include "server/master/master.h"
#include "server/model/history.h"
#include "tests/borrowed_store.h"
#include "tests/unit/master/master_fixture.h"

namespace drover {
namespace {

// Counts reads. It can also block scans, which are the queries that find jobs
// for a filter.
class ReadMeter {
 public:
  void AllowScans(int64_t count) {
    const std::lock_guard lock(mutex_);
    allowed_ = count;
    changed_.notify_all();
  }

  void AllowAllScans() { AllowScans(std::numeric_limits<int64_t>::max()); }

  void AwaitHeldScans(int count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return held_ >= count; });
  }

  void Scan() {
    ++scans;
    std::unique_lock lock(mutex_);
    ++held_;
    changed_.notify_all();
    changed_.wait(lock, [this] { return allowed_ > 0; });
    --allowed_;
    --held_;
  }

  std::atomic<int64_t> snapshots = 0;
  std::atomic<int64_t> event_rows = 0;
  std::atomic<int64_t> scans = 0;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t allowed_ = std::numeric_limits<int64_t>::max();
  int held_ = 0;
};

// Reports reads to a ReadMeter. It releases the real snapshot while a scan is
// blocked, because a snapshot of the memory store blocks writes.
class MeteredSnapshot final : public Snapshot {
 public:
  MeteredSnapshot(Store& store, ReadMeter& meter)
      : store_(store), meter_(meter), real_(store.Read().value()) {}

  const StoreHead& head() const override { return real_->head(); }
  absl::StatusOr<int64_t> Bytes() override { return real_->Bytes(); }
  absl::StatusOr<SpecRow> Specs(JobId job) override {
    return real_->Specs(job);
  }
  absl::StatusOr<std::string> Defaults(JobId first) override {
    return real_->Defaults(first);
  }
  absl::StatusOr<std::string> Page(PageId page) override {
    return real_->Page(page);
  }
  absl::StatusOr<std::vector<PageRow>> Pages(const PageQuery& query) override {
    real_.reset();
    meter_.Scan();
    real_ = store_.Read().value();
    return real_->Pages(query);
  }
  absl::StatusOr<ChangeRow> Events(ChangeId after) override {
    ++meter_.event_rows;
    return real_->Events(after);
  }
  absl::StatusOr<std::string> Details(ChangeId change) override {
    return real_->Details(change);
  }
  absl::StatusOr<std::optional<RequestRow>> Request(
      const std::string& id) override {
    return real_->Request(id);
  }
  absl::StatusOr<std::string> Entry(EntryKind kind,
                                    const std::string& key) override {
    return real_->Entry(kind, key);
  }
  absl::StatusOr<std::vector<EntryRow>> Entries(EntryKind kind,
                                                const std::string& from,
                                                const std::string& to,
                                                size_t limit) override {
    return real_->Entries(kind, from, to, limit);
  }
  absl::StatusOr<std::vector<OutputChunk>> Output(
      const OutputKey& key, int64_t offset, size_t enough_bytes) override {
    return real_->Output(key, offset, enough_bytes);
  }

 private:
  Store& store_;
  ReadMeter& meter_;
  std::unique_ptr<Snapshot> real_;
};

class MeteredStore final : public FakeStore {
 public:
  explicit MeteredStore(ReadMeter& meter) : meter_(meter) {}

  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    ++meter_.snapshots;
    return std::make_unique<MeteredSnapshot>(*real_, meter_);
  }

 private:
  ReadMeter& meter_;
};

template <typename Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

// A watch whose client always waits for the next message.
class OpenWatch {
 public:
  OpenWatch(Master& master, const v1::WatchRequest& request)
      : stream_(master.Watch(request)), next_(NextOf(*stream_)) {
    Take();
  }

  const std::string& cursor() const { return cursor_; }

  // Waits until at least `count` events have arrived in total, and returns them
  // all.
  const std::vector<v1::Event>& Events(size_t count) {
    while (events_.size() < count) Take();
    return events_;
  }

 private:
  void Take() {
    const v1::WatchResponse response = next_.Get().value().value();
    cursor_ = response.cursor();
    events_.insert(events_.end(), response.events().begin(),
                   response.events().end());
    next_ = NextOf(*stream_);
  }

  std::shared_ptr<Stream<v1::WatchResponse>> stream_;
  FutureAnswer<std::optional<v1::WatchResponse>> next_;
  std::string cursor_;
  std::vector<v1::Event> events_;
};

// There is no worker, so jobs stay ACCEPTED until they are cancelled.
class CostTest : public testing::Test {
 protected:
  void TearDown() override { meter_.AllowAllScans(); }

  auto Begin(auto method, const auto& request) {
    return CallMaster(*master_, method, request);
  }

  auto Finish(auto method, const auto& request) {
    return Begin(method, request).Get().value();
  }

  // Returns the id of the first job.
  int64_t Schedule(v1::ScheduleRequest request) {
    request.mutable_defaults()->mutable_task()->set_name("noop");
    return Finish(&Master::Schedule, request.SerializeAsString()).job_ids(0);
  }

  int64_t Schedule(const std::string& spec, int count = 1) {
    v1::ScheduleRequest request;
    const auto job = FromText<v1::JobSpec>(spec);
    for (int i = 0; i < count; ++i) *request.add_jobs() = job;
    return Schedule(request);
  }

  void CancelJob(int64_t id) {
    Finish(&Master::Cancel,
           FromText<v1::CancelRequest>(absl::StrCat("job_ids: ", id)));
  }

  absl::StatusOr<v1::Job> GetJob(int64_t id) {
    return Begin(&Master::GetJob,
                 FromText<v1::GetJobRequest>(absl::StrCat("id: ", id)))
        .Get();
  }

  OpenWatch Watch(const std::string& filter, const std::string& cursor = "") {
    return {*master_, FromText<v1::WatchRequest>(absl::StrCat(
                          "filter {", filter, "} cursor: '", cursor, "'"))};
  }

  static std::string Label(const std::string& key, int value) {
    return absl::StrCat("labels {key: '", key, "' value: '", value, "'} ");
  }

  ReadMeter meter_;
  MeteredStore store_{meter_};
  const std::unique_ptr<Master> master_ =
      Master::Start(Borrow(store_), {}, {},
                    {.hang_after = std::chrono::hours(1)})
          .value();
};

TEST_F(CostTest, IdleWatchesAndWaitsReadNothingForOtherJobs) {
  constexpr int kEachKind = 200;
  constexpr int kCommits = 100;
  const int64_t held = Schedule("queue: 'held'", kEachKind);
  std::vector<OpenWatch> watches;
  std::vector<FutureAnswer<v1::WaitForAllResponse>> waits;
  for (int i = 0; i < kEachKind; ++i) {
    watches.push_back(Watch(Label("run", i)));
    watches.push_back(Watch(absl::StrCat("queue: 'q", i, "'")));
    watches.push_back(Watch("states: FAILED"));
    watches.push_back(Watch(Label("team", 1) + Label("run", i)));
    watches.push_back(Watch("queue: 'default' states: STUCK"));
    const std::string id = absl::StrCat("job_ids: ", held + i);
    waits.push_back(
        Begin(&Master::WaitForAll, FromText<v1::WaitForAllRequest>(id)));
    watches.emplace_back(*master_, FromText<v1::WatchRequest>(id));
  }
  const int64_t before = meter_.snapshots;

  for (int i = 0; i < kCommits / 2; ++i)
    CancelJob(Schedule(Label("team", 1) + Label("run", -i - 1), 10));
  const int64_t wanted = Schedule(Label("run", 0));
  EXPECT_EQ(watches.front().Events(1).front().job_id(), wanted);

  // That is fewer than one snapshot for each watch.
  EXPECT_LT(meter_.snapshots - before, 5 * kCommits);
  EXPECT_TRUE(std::ranges::none_of(waits, &decltype(waits)::value_type::ready));
}

TEST_F(CostTest, IdleWatchesThatResumeShareOneReadOfWhatTheyMissed) {
  constexpr int kWatches = 100;
  constexpr int kRows = 100;
  const std::string cursor = Watch("").cursor();
  for (int i = 0; i < kRows; ++i) Schedule(Label("run", -1), 5);
  const int64_t before = meter_.event_rows;
  std::vector<OpenWatch> watches;
  watches.reserve(kWatches);
  for (int i = 0; i < kWatches; ++i)
    watches.push_back(Watch(Label("run", i), cursor));
  for (int i = 0; i < kWatches; ++i) {
    const int64_t wanted = Schedule(Label("run", i));
    EXPECT_EQ(watches[i].Events(1).front().job_id(), wanted);
  }
  EXPECT_LT(meter_.event_rows - before, kWatches * kRows / 10);
}

TEST_F(CostTest, IdleWatchGoesOnAfterRetentionHasPassedIt) {
  OpenWatch watch = Watch(Label("run", 1));
  const int64_t other = Schedule(Label("run", 2));
  CancelJob(other);
  master_->Reconfigure({.retention = {.keep_for = Duration(1)}});
  while (GetJob(other).ok())
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  master_->Reconfigure({});
  const int64_t wanted = Schedule(Label("run", 1));
  EXPECT_EQ(watch.Events(1).front().job_id(), wanted);
}

TEST_F(CostTest, FilteredWatchesGetJustTheirShareOfAllEvents) {
  std::minstd_rand random(1);
  const auto some_fields = [&] {
    std::string text;
    if (random() % 2 == 0)
      absl::StrAppend(&text, "queue: 'q", random() % 2, "' ");
    for (const char* key : {"a", "b"}) {
      if (random() % 2 == 0) text += Label(key, static_cast<int>(random() % 2));
    }
    return text;
  };
  int64_t jobs = 0;
  const auto schedule_some = [&](size_t count) {
    v1::ScheduleRequest request;
    *request.mutable_defaults() = FromText<v1::JobSpec>(some_fields());
    for (size_t i = 0; i < count; ++i)
      *request.add_jobs() = FromText<v1::JobSpec>(some_fields());
    jobs = Schedule(request) + request.jobs_size() - 1;
  };
  // These jobs are older than every watch, so the matcher has to read their
  // queues and labels from the store.
  for (int i = 0; i < 20; ++i) schedule_some(i == 0 ? 300 : 1 + random() % 3);

  OpenWatch all = Watch("");
  const std::string cursor = all.cursor();
  std::vector<std::string> filters = {"queue: 'default'", "states: CANCELLED"};
  while (filters.size() < 30)
    filters.push_back(some_fields() + (random() % 2 ? "states: ACCEPTED" : ""));
  std::vector<OpenWatch> live;
  live.reserve(filters.size());
  for (const std::string& filter : filters) live.push_back(Watch(filter));

  size_t events = 0;
  for (int i = 0; i < 100; ++i) {
    const int64_t before = jobs;
    schedule_some(1 + random() % 3);
    const auto id = static_cast<int64_t>(1 + random() % jobs);
    if (GetJob(id)->state() == v1::Job::ACCEPTED) {
      CancelJob(id);
    } else {
      Finish(&Master::Reschedule,
             FromText<v1::RescheduleRequest>(absl::StrCat("job_ids: ", id)));
    }
    events += jobs - before + 1;
  }

  std::map<int64_t, v1::JobSpec> specs;
  for (const v1::Event& event : all.Events(events))
    specs[event.job_id()] = GetJob(event.job_id())->spec();
  for (size_t i = 0; i < filters.size(); ++i) {
    SCOPED_TRACE(filters[i]);
    const auto filter = FromText<v1::JobFilter>(filters[i]);
    std::vector<std::string> expected;
    for (const v1::Event& event : all.Events(events)) {
      if (MatchesState(filter, event.state()) &&
          MatchesSpec(filter, specs[event.job_id()])) {
        expected.push_back(event.cursor());
      }
    }
    EXPECT_FALSE(expected.empty());
    OpenWatch resumed = Watch(filters[i], cursor);
    for (OpenWatch* watch : {&live[i], &resumed}) {
      std::vector<std::string> got;
      for (const v1::Event& event : watch->Events(expected.size()))
        got.push_back(event.cursor());
      EXPECT_EQ(got, expected);
    }
  }
}

TEST_F(CostTest, LongCancelsLetOthersInAndStopWhenTheirClientsGo) {
  const int64_t first = Schedule("", 10'000);
  meter_.AllowScans(0);
  const auto everything = FromText<v1::CancelRequest>("filter {}");
  std::array long_ones = {Begin(&Master::Cancel, everything),
                          Begin(&Master::Cancel, everything)};
  meter_.AwaitHeldScans(2);
  auto pause =
      Begin(&Master::PauseQueue, FromText<v1::PauseQueueRequest>("name: 'q'"));
  auto brief =
      Begin(&Master::Cancel,
            FromText<v1::CancelRequest>(absl::StrCat("job_ids: ", first)));
  meter_.AllowScans(2);
  EXPECT_TRUE(pause.Get().value().paused());
  EXPECT_EQ(brief.Get().value().count(), 1);

  for (const auto& call : long_ones) call.pending->Cancel();
  meter_.AllowAllScans();
  for (auto& call : long_ones)
    EXPECT_TRUE(absl::IsCancelled(call.Get().status()));
  EXPECT_EQ(GetJob(first + 1)->state(), v1::Job::ACCEPTED);
  EXPECT_EQ(GetJob(first + 9'999)->state(), v1::Job::CANCELLED);
}

TEST_F(CostTest, LongRescheduleLetsOthersInAndLeavesTheirJobsAlone) {
  const int64_t last = Schedule("", 5'000) + 4'999;
  Finish(&Master::Cancel, FromText<v1::CancelRequest>("filter {}"));
  meter_.AllowScans(0);
  auto long_one =
      Begin(&Master::Reschedule, FromText<v1::RescheduleRequest>("filter {}"));
  meter_.AwaitHeldScans(1);
  auto brief =
      Begin(&Master::Reschedule,
            FromText<v1::RescheduleRequest>(absl::StrCat("job_ids: ", last)));
  meter_.AllowScans(1);
  EXPECT_EQ(brief.Get().value().count(), 1);
  CancelJob(last);
  EXPECT_FALSE(long_one.ready());
  meter_.AllowAllScans();
  EXPECT_EQ(long_one.Get().value().count(), 4'999);
}

TEST_F(CostTest, ListsWhoseClientsHaveGoneAreNotRead) {
  Schedule("");
  meter_.AllowScans(0);
  const int64_t before = meter_.scans;
  constexpr int kLists = 100;
  std::vector<FutureAnswer<v1::ListJobsResponse>> lists;
  lists.reserve(kLists);
  for (int i = 0; i < kLists; ++i)
    lists.push_back(Begin(&Master::ListJobs, v1::ListJobsRequest()));
  for (const auto& list : lists) list.pending->Cancel();
  meter_.AllowAllScans();
  for (auto& list : lists) list.future.wait();
  EXPECT_LT(meter_.scans - before, kLists / 10);
}

TEST_F(CostTest, TimeoutOfAWaitIncludesItsTimeInTheQueue) {
  const int64_t id = Schedule("");
  meter_.AllowScans(0);
  constexpr int kReaderThreads = 4;
  for (int i = 0; i < kReaderThreads; ++i)
    Begin(&Master::ListJobs, v1::ListJobsRequest());
  meter_.AwaitHeldScans(kReaderThreads);
  const auto wait = [&](int milliseconds) {
    return Begin(&Master::WaitForAll,
                 FromText<v1::WaitForAllRequest>(absl::StrCat(
                     "job_ids: ", id,
                     " timeout {nanos: ", milliseconds * 1'000'000, "}")));
  };
  auto early = wait(500);
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  auto late = wait(250);
  // This frees one reader thread, which starts both waits in order.
  meter_.AllowScans(1);
  EXPECT_EQ(late.Get().value().reason(), v1::Wait::TIMEOUT);
  EXPECT_TRUE(early.ready());
}

}  // namespace
}  // namespace drover
