// What every store must do, and then what is particular to SQLite.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>

#include "server/model/limits.h"
#include "server/store/entries.h"
#include "server/store/job_reader.h"
#include "server/store/layout.h"
#include "server/store/memory_store.h"
#include "server/store/postgres/postgres_store.h"
#include "server/store/sqlite_schema.h"
#include "server/store/sqlite_store.h"
#include "server/store/sweeper.h"
#include "tests/unit/store/database.h"

namespace drover {
namespace {

using record::Change;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename Value>
Value Must(absl::StatusOr<Value> value) {
  Must(value.status());
  return *std::move(value);
}

std::string EveryByte() {
  std::string bytes(256, '\0');
  std::iota(bytes.begin(), bytes.end(), '\0');
  return bytes;
}

// Builds commits as a scheduler would.
class StoreTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string folder = testing::TempDir() + "drover-store-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    file_ = std::filesystem::path(folder) / "drover.db";
  }

  void TearDown() override {
    store_.reset();
    std::filesystem::remove_all(file_.parent_path());
  }

  void Lead(std::unique_ptr<Store> store) {
    store_ = std::move(store);
    head_ = Must(store_->Lead());
  }

  JobId Accept(const v1::ScheduleRequest& request) {
    const JobId first(std::ssize(revisions_) + 1);
    commit_.batches.push_back({first, now_, Prepare(request, Catalog())});
    for (int i = 0; i < request.jobs_size(); ++i)
      Record(first + i, v1::Job::ACCEPTED);
    return first;
  }

  // Each job's payload is its id, and every third is in the queue "third".
  JobId Accept(int count, const std::string& request_id = "") {
    v1::ScheduleRequest request;
    request.set_request_id(request_id);
    request.mutable_defaults()->mutable_task()->set_name("noop");
    for (int64_t id = std::ssize(revisions_) + 1; count > 0; --count, ++id) {
      v1::JobSpec& spec = *request.add_jobs();
      spec.mutable_task()->set_payload(std::to_string(id));
      if (id % 3 == 0) spec.set_queue("third");
    }
    return Accept(request);
  }

  Change& Record(JobId job, v1::Job::State state, int32_t attempt = 0) {
    Change& change = commit_.changes.emplace_back();
    change.set_id(++last_change_);
    change.set_job_id(job.value());
    change.set_time_us(ToMicros(now_ += Duration(1)));
    change.set_revision(++revisions_[job]);
    change.set_state(state);
    change.set_attempt(attempt);
    if (state == v1::Job::STARTED) change.set_hold(Change::RUNNING);
    if (state == v1::Job::STUCK) change.set_hold(Change::HUNG);
    return change;
  }

  void Write() {
    Rows rows = Must(LayOut(std::array{&commit_}, head_, *store_));
    head_ = rows.head;
    Must(store_->Write(std::move(rows)));
    commit_ = {};
  }

  JobReader Read() { return Must(JobReader::Open(*store_)); }

  // As for a scheduler that needs no finished job.
  void Sweep(const RetentionRules& rules = {}) {
    const auto plan = [&] {
      JobReader reader = Read();
      return Must(Sweeper().Plan(reader, rules, now_, [](auto&) {}));
    };
    while (const std::optional<Removal> removal = plan()) {
      commit_.removals = {*removal};
      Write();
    }
  }

  // Each has some output, and details that are apart.
  JobId RunJobs(int count, size_t output_bytes) {
    const JobId first = Accept(count);
    for (JobId job = first; job < first + count; ++job) {
      commit_.output.push_back({{job, 1}, 0, std::string(output_bytes, 'o')});
      v1::Result& result = *Record(job, v1::Job::COMPLETED, 1).mutable_result();
      result.set_stdout_bytes(static_cast<int64_t>(output_bytes));
      result.set_payload(std::string(300, 'p'));
    }
    Write();
    return first;
  }

  int64_t Bytes() { return Must(Read().snapshot().Bytes()); }
  bool HasOutput(JobId job, int32_t attempt) {
    return !Must(Read().snapshot().Output({job, attempt}, 0, 1)).empty();
  }

  std::vector<int64_t> FindAll(const v1::JobFilter& filter, bool descending) {
    std::vector<int64_t> ids;
    JobReader::Scan scan{descending ? head_.last_job : JobId(1), descending};
    while (scan.next) {
      const std::vector<JobId> page = Must(Read().Find(filter, 700, scan));
      EXPECT_LE(page.size(), 700);
      for (const JobId id : page) ids.push_back(id.value());
    }
    return ids;
  }

  std::vector<int64_t> OpenJobs() {
    std::vector<int64_t> ids;
    Must(Read().VisitOpen([&](const Change& last) {
      ids.push_back(last.job_id());
      return absl::OkStatus();
    }));
    return ids;
  }

  std::filesystem::path file_;
  std::unique_ptr<Store> store_;
  Head head_;
  Commit commit_;
  WallTime now_{std::chrono::hours(500'000)};

 private:
  int64_t last_change_ = 0;
  std::map<JobId, uint32_t> revisions_;
};

class Conformance : public StoreTest,
                    public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    StoreTest::SetUp();
    if (GetParam() == "memory") return Lead(MakeMemoryStore());
    if (GetParam() == "sqlite") return Lead(Must(OpenSqliteStore(file_)));
    database_ = postgres::NewSchema();
    if (!database_) GTEST_SKIP() << postgres::kNoServer;
    Must(postgres::Prepare(*database_));
    ASSERT_TRUE(Must(election_.emplace(*database_).Stand("here")).is_self);
    Lead(postgres::MakeStore(*database_, *election_));
  }

  void TearDown() override {
    // Whatever a test has done, the running count of bytes is right.
    if (database_) {
      EXPECT_EQ(Bytes(), postgres::Query(*database_, R"sql(
        SELECT coalesce(sum(size), 0) FROM (SELECT length(log) AS size FROM drover_pages
          UNION ALL SELECT 64 + length(specs) FROM drover_specs
          UNION ALL SELECT 64 + length(spec) FROM drover_defaults
          UNION ALL SELECT 64 + length(log) FROM drover_events
          UNION ALL SELECT 64 + length(details) FROM drover_details
          UNION ALL SELECT 64 + length(id || duplicates) FROM drover_requests
          UNION ALL SELECT 64 + length(key || value) FROM drover_entries
          UNION ALL SELECT 64 + length(data) FROM drover_output) AS sizes)sql")
                             .Integer(0, 0));
    }
    StoreTest::TearDown();
  }

 private:
  std::optional<postgres::Target> database_;
  std::optional<postgres::Election> election_;
};

INSTANTIATE_TEST_SUITE_P(Stores, Conformance,
                         testing::Values("memory", "sqlite", "postgres"),
                         [](const auto& test) { return test.param; });

TEST_P(Conformance, MissingRowsReadAsEmptyAndUnknownJobsAsNotFound) {
  Accept(1);
  Write();
  JobReader reader = Read();
  EXPECT_EQ(Must(reader.snapshot().Page(PageId(9))), "");
  EXPECT_EQ(Must(reader.snapshot().Entry(EntryKind::kWorker, "1")), "");
  EXPECT_FALSE(Must(reader.snapshot().Request("none")));
  EXPECT_THAT(Must(reader.snapshot().Output({JobId(1), 1}, 0, 100)), IsEmpty());
  for (const int64_t id : {int64_t{-1}, int64_t{0}, int64_t{2}, INT64_MAX}) {
    const auto ignore = [](const Change&) { return absl::OkStatus(); };
    EXPECT_TRUE(absl::IsNotFound(reader.DescribeJob(JobId(id)).status())) << id;
    EXPECT_TRUE(absl::IsNotFound(reader.SpecOf(JobId(id)).status())) << id;
    EXPECT_TRUE(
        absl::IsNotFound(reader.VisitLast(std::array{JobId(id)}, ignore)))
        << id;
  }
}

TEST_P(Conformance, AppendedLogsKeepEveryByte) {
  const std::string bytes = EveryByte();
  for (int i = 0; i < 3; ++i)
    Must(store_->Write({.head = head_, .pages = {{PageId(4), bytes}}}));
  EXPECT_EQ(Must(Read().snapshot().Page(PageId(4))), bytes + bytes + bytes);
  Must(store_->Write({.head = head_, .pages = {{PageId(4), bytes, true}}}));
  EXPECT_EQ(Must(Read().snapshot().Page(PageId(4))), bytes);
}

TEST_P(Conformance, NewEpochFencesTheOld) {
  const Head next = Must(store_->Lead());
  EXPECT_GT(next.epoch, head_.epoch);
  Accept(1);
  EXPECT_TRUE(absl::IsAborted(
      store_->Write(Must(LayOut(std::array{&commit_}, head_, *store_)))));
  EXPECT_EQ(Read().head().last_job, JobId());
  EXPECT_THAT(OpenJobs(), IsEmpty());
  head_ = next;
  Write();
  EXPECT_THAT(OpenJobs(), ElementsAre(1));
}

TEST_P(Conformance, ReadersSeeWholeWritesWhileAWriterGoesOn) {
  constexpr int kWrites = 40;
  std::atomic<int64_t> written = 0;
  const auto check = [&](const std::stop_token& stop) {
    do {
      const int64_t promised = written;
      JobReader reader = Read();
      const int64_t last = reader.head().last_job.value();
      ASSERT_GE(last, promised);
      std::this_thread::yield();
      int64_t open = 0;
      Must(reader.VisitOpen([&](const Change&) {
        ++open;
        return absl::OkStatus();
      }));
      ASSERT_EQ(open, last);
      ASSERT_EQ(last % 5, 0);
    } while (!stop.stop_requested());
  };
  const std::array readers = {std::jthread(check), std::jthread(check),
                              std::jthread(check)};
  for (int i = 0; i < kWrites; ++i) {
    Accept(5);
    Write();
    written += 5;
  }
}

TEST_P(Conformance, SpecsComeBackWithTheirOwnBatchsDefaults) {
  Accept(600);
  v1::ScheduleRequest request;
  v1::Command& command = *request.add_jobs()->mutable_command();
  command.add_raw_argv("\xff");
  (*command.mutable_env())["TOKEN"] = "secret";
  const JobId plain = Accept(request);
  Write();
  JobReader reader = Read();
  for (const int64_t id : {600, 1, 257, 256, 513}) {
    const v1::JobSpec spec = Must(reader.SpecOf(JobId(id)));
    EXPECT_EQ(spec.task().name(), "noop");
    EXPECT_EQ(spec.task().payload(), std::to_string(id));
    EXPECT_EQ(spec.queue(), id % 3 == 0 ? "third" : "default");
  }
  v1::JobSpec work;
  Must(reader.ReadWork(plain, work));
  EXPECT_THAT(work.command().raw_argv(), ElementsAre("\xff"));
  EXPECT_EQ(work.command().env().at("TOKEN"), "secret");
  EXPECT_EQ(Must(reader.DescribeJob(plain)).spec().command().env().at("TOKEN"),
            "");
}

TEST_P(Conformance, PagingFindsEachMatchOnceInEitherDirection) {
  constexpr int64_t kJobs = 4500;
  const auto state_of = [](int64_t id) {
    return id % 1000 == 0          ? v1::Job::FAILED
           : id > 4400 || id == 70 ? v1::Job::ACCEPTED
                                   : v1::Job::COMPLETED;
  };
  Accept(kJobs);
  Write();
  for (int64_t id = 1; id <= kJobs; ++id) {
    if (state_of(id) != v1::Job::ACCEPTED) Record(JobId(id), state_of(id));
  }
  Write();
  std::array<v1::JobFilter, 6> filters;
  filters[1].set_queue("third");
  filters[2].add_states(v1::Job::FAILED);
  filters[3].add_states(v1::Job::ACCEPTED);
  filters[4].add_states(v1::Job::FAILED);
  filters[4].add_states(v1::Job::ACCEPTED);
  (*filters[5].mutable_labels())["absent"] = "";
  for (const v1::JobFilter& filter : filters) {
    SCOPED_TRACE(filter.ShortDebugString());
    std::vector<int64_t> expected;
    for (int64_t id = 1; id <= kJobs && filter.labels().empty(); ++id) {
      if ((filter.queue().empty() || id % 3 == 0) &&
          (filter.states().empty() ||
           std::ranges::count(filter.states(), state_of(id)) > 0)) {
        expected.push_back(id);
      }
    }
    EXPECT_EQ(FindAll(filter, /*descending=*/false), expected);
    std::ranges::reverse(expected);
    EXPECT_EQ(FindAll(filter, /*descending=*/true), expected);
  }
}

TEST_P(Conformance, JobIsOpenWhileUnfinishedOrHeldAndAgainWhenRevived) {
  const JobId job = Accept(1);
  Record(job, v1::Job::CANCELLED).set_hold(Change::HUNG);
  Write();
  EXPECT_THAT(OpenJobs(), ElementsAre(1));
  Record(job, v1::Job::CANCELLED).set_hidden(true);
  Write();
  EXPECT_THAT(Must(Read().snapshot().Pages({.open = true, .limit = 9})),
              IsEmpty());
  Record(job, v1::Job::ACCEPTED).set_revived(true);
  Write();
  EXPECT_THAT(OpenJobs(), ElementsAre(1));
}

TEST_P(Conformance, EventsResumeAnywhereAndLeaveOutHiddenChanges) {
  Accept(3000);
  Write();
  Record(JobId(1), v1::Job::ACCEPTED).set_hidden(true);
  Record(JobId(1), v1::Job::STARTED);
  Record(JobId(2), v1::Job::ACCEPTED).set_hidden(true);
  Write();
  for (const int64_t start : {0, 1234, 3000}) {
    std::vector<int64_t> expected(3000 - start);
    std::iota(expected.begin(), expected.end(), start + 1);
    expected.push_back(3002);
    std::vector<int64_t> ids;
    for (ChangeId position(start); position < head_.last_change;) {
      for (const Change& event : Must(Read().EventsAfter(position)))
        ids.push_back(event.id());
    }
    EXPECT_EQ(ids, expected);
  }
}

TEST_P(Conformance, LargeDetailsStayOutOfThePageAndComeBackWhole) {
  const JobId job = Accept(1);
  const std::string payload = EveryByte() + std::string(kMiB - 256, 'x');
  Record(job, v1::Job::STARTED, 1);
  Record(job, v1::Job::STUCK, 1).mutable_diagnosis()->set_summary("it hangs");
  v1::Result& result = *Record(job, v1::Job::FAILED, 1).mutable_result();
  result.set_payload(payload);
  result.mutable_failure()->set_reason(v1::Failure::TIMED_OUT);
  Write();
  JobReader reader = Read();
  EXPECT_LT(Must(reader.snapshot().Page(PageOf(job))).size(), 1000);
  Change last = Must(reader.HistoryOf(job)).back();
  EXPECT_EQ(last.result().failure().reason(), v1::Failure::TIMED_OUT);
  v1::Event event;
  Must(reader.DescribeEvent(last, /*with_result=*/true, event));
  EXPECT_TRUE(event.result().payload() == payload);
  const v1::Job described = Must(reader.DescribeJob(job));
  EXPECT_TRUE(described.result().payload() == payload);
  EXPECT_EQ(described.diagnosis().summary(), "it hangs");
  EXPECT_TRUE(described.attempts(0).result().payload().empty());
}

TEST_P(Conformance, TrimmedHistoryIsBoundedAndKeepsWhatIsPromised) {
  // The neighbour's changes have the page trimmed over and over.
  const JobId job = Accept(2);
  const WallTime created = now_ - Duration(1);
  for (int32_t attempt = 1; attempt <= 60; ++attempt) {
    Record(job, v1::Job::STARTED, attempt);
    if (attempt == 3) {
      Record(job, v1::Job::STUCK, attempt)
          .mutable_diagnosis()
          ->set_summary("once");
    }
    Record(job, v1::Job::ACCEPTED, attempt)
        .mutable_result()
        ->set_exit_code(attempt);
    if (attempt % 7 == 0) {
      Record(job, v1::Job::CANCELLED, attempt);
      Record(job, v1::Job::ACCEPTED, attempt).set_revived(true);
    }
    for (int i = 0; i < 130; ++i)
      Record(job + 1, v1::Job::ACCEPTED).set_hidden(true);
    Write();
    Write();
    JobReader reader = Read();
    const History history = Must(reader.HistoryOf(job));
    ASSERT_LE(history.size(), 40);
    const uint32_t recent = std::min<uint32_t>(20, history.back().revision());
    ASSERT_EQ(history.at(history.size() - recent).revision(),
              history.back().revision() - recent + 1);
    const v1::Job described = Must(reader.DescribeJob(job));
    ASSERT_EQ(FromProto(described.create_time()), created);
    ASSERT_EQ(described.diagnosis().summary(), attempt < 3 ? "" : "once");
    ASSERT_GE(described.attempts_size(), std::min(attempt, 10));
    int32_t number = attempt - described.attempts_size();
    for (const v1::Attempt& kept : described.attempts()) {
      ASSERT_EQ(kept.number(), ++number);
      ASSERT_EQ(kept.result().exit_code(), number);
    }
  }
  EXPECT_THAT(OpenJobs(), ElementsAre(1, 2));
}

TEST_P(Conformance, OutputIsReadByOffsetAndARepeatedChunkIsKeptOnce) {
  const OutputKey key{JobId(1), 1};
  commit_.output = {
      {key, 0, EveryByte()},
      {key, 256, "tail"},
      {{JobId(1), 2}, 0, "later attempt"},
      {{JobId(1), 1, v1::ReadOutputResponse::STDERR}, 0, "error"}};
  Write();
  commit_.output = {{key, 256, "tail"}};
  Write();
  const auto read = [&](int64_t offset, size_t enough) {
    std::string text;
    for (const OutputChunk& chunk :
         Must(Read().snapshot().Output(key, offset, enough)))
      text += chunk.data;
    return text;
  };
  EXPECT_EQ(read(255, 1000), EveryByte() + "tail");
  EXPECT_EQ(read(0, 1), EveryByte());
  EXPECT_EQ(read(256, 1000), "tail");
  EXPECT_EQ(read(260, 1000), "");
}

TEST_P(Conformance, LongOutputKeepsItsHeadAndItsTail) {
  constexpr int64_t kChunk = 250'000;
  constexpr int64_t kEnd = 80 * kChunk;
  const OutputKey key{JobId(1), 1};
  std::string written;
  while (std::ssize(written) < kEnd) written += std::to_string(written.size());
  written.resize(kEnd);
  for (int64_t offset = 0; offset < kEnd; offset += kChunk) {
    commit_.output.push_back({key, offset, written.substr(offset, kChunk)});
    if (commit_.output.size() == 8) Write();
  }
  JobReader reader = Read();
  std::string kept;
  for (const OutputChunk& chunk :
       Must(reader.snapshot().Output(key, 0, kEnd))) {
    EXPECT_EQ(written.compare(chunk.offset, chunk.data.size(), chunk.data), 0);
    kept += chunk.data;
  }
  EXPECT_TRUE(kept == written.substr(0, kKeptOutputHeadBytes) +
                          written.substr(kEnd - kKeptOutputTailBytes));
  EXPECT_EQ(Must(reader.snapshot().Output(key, 9'000'000, 1)).at(0).offset,
            kEnd - kKeptOutputTailBytes);
}

TEST_P(Conformance, RequestIdIsKeptForADayAndCanThenBeUsedAgain) {
  const auto find = [&](const std::string& id) {
    return Must(Read().snapshot().Request(id));
  };
  const std::string id("a\0b", 3);
  const JobId first = Accept(3, id);
  Write();
  now_ += std::chrono::hours(23);
  Accept(1, "a");
  Write();
  EXPECT_EQ(find(id).value().jobs, (JobRange{first, 3}));
  now_ += std::chrono::hours(2);
  Accept(1, "b");
  Write();
  EXPECT_FALSE(find(id));
  EXPECT_TRUE(find("a"));
  now_ += std::chrono::hours(23);
  const JobId again = Accept(2, "a");
  Write();
  EXPECT_EQ(find("a").value().jobs, (JobRange{again, 2}));
}

TEST_P(Conformance, EntriesAreReplacedAndRemovedInOrder) {
  Must(store_->Write({.head = head_,
                      .entries = {{EntryKind::kResource, "b", "old"},
                                  {EntryKind::kResource, "gone", "x"},
                                  {EntryKind::kWorker, "b", "worker"},
                                  {EntryKind::kResource, "b", "new"},
                                  {EntryKind::kResource, "a", ""},
                                  {EntryKind::kResource, "gone"}}}));
  EXPECT_THAT(Must(Read().snapshot().Entries(EntryKind::kResource, "", "", 9)),
              ElementsAre(FieldsAre("a", ""), FieldsAre("b", "new")));
  EXPECT_EQ(Must(Read().snapshot().Entry(EntryKind::kWorker, "b")), "worker");
}

TEST_P(Conformance, EntriesAreFoundByRangeAndByPrefixInUnsignedOrder) {
  Rows rows{.head = head_};
  for (const char* key : {"b", "a\xff\xff", "a", "a\x01", "a\xff", "\xff"})
    rows.entries.push_back({EntryKind::kMemo, key, ""});
  Must(store_->Write(std::move(rows)));
  JobReader reader = Read();
  const auto keys = [&](const std::string& prefix) {
    std::vector<std::string> found;
    for (const record::Memo& memo :
         Must(MemosWithPrefix(reader.snapshot(), prefix)))
      found.push_back(memo.key());
    return found;
  };
  EXPECT_THAT(keys("a"), ElementsAre("a", "a\x01", "a\xff", "a\xff\xff"));
  EXPECT_THAT(keys("a\xff"), ElementsAre("a\xff", "a\xff\xff"));
  EXPECT_THAT(keys("\xff"), ElementsAre("\xff"));
  EXPECT_EQ(keys("").size(), 6);
  EXPECT_THAT(Must(reader.snapshot().Entries(EntryKind::kMemo, "a\x02", "", 1)),
              ElementsAre(FieldsAre("a\xff", "")));
}

TEST_P(Conformance, LongKeysThatDifferOnlyAtTheirEndsStayApartAndInOrder) {
  std::string stem(8000, '\0');
  std::ranges::generate(stem, std::minstd_rand(1));
  for (const char* end : {"b", "c", "a"})
    commit_.memos.push_back({stem + end, end});
  Write();
  commit_.memos.push_back({stem + "b"});
  Write();
  std::string values;
  for (const record::Memo& memo :
       Must(MemosWithPrefix(Read().snapshot(), stem)))
    values += memo.value();
  EXPECT_EQ(values, "ac");
}

TEST_P(Conformance, RequestsThatMadeNoJobKeepTheirOwnAnswers) {
  Must(store_->Write({.head = head_,
                      .requests = {{"a", {JobId(1), 0}, now_, "first"},
                                   {"b", {JobId(1), 0}, now_, EveryByte()}}}));
  EXPECT_EQ(Must(Read().snapshot().Request("a")).value().duplicates, "first");
  EXPECT_EQ(Must(Read().snapshot().Request("b")).value().duplicates,
            EveryByte());
}

TEST_P(Conformance, RemovalTakesEveryRowOfAJobAndNoneOfItsNeighbours) {
  const JobId first = Accept(600);
  const JobId open = first + 300;
  for (JobId job = first; job < first + 600; ++job) {
    commit_.output.push_back({{job, 1}, 0, "output"});
    if (job == open) continue;
    Record(job, v1::Job::COMPLETED, 1)
        .mutable_result()
        ->set_payload(std::string(300, 'p'));
  }
  Write();
  const ChangeId detailed = head_.last_change;
  now_ += std::chrono::days(7);
  Sweep();
  EXPECT_THAT(FindAll({}, /*descending=*/false), ElementsAre(301));
  EXPECT_EQ(Must(Read().DescribeJob(open)).spec().task().name(), "noop");
  EXPECT_THAT(Read().DescribeJob(open + 1).status().ToString(),
              HasSubstr("has been removed"));
  EXPECT_TRUE(HasOutput(open, 1));
  EXPECT_FALSE(HasOutput(open - 1, 1) || HasOutput(open + 1, 1));
  EXPECT_EQ(Must(Read().snapshot().Details(detailed)), "");
  EXPECT_EQ(Read().head().horizon, detailed);

  Record(open, v1::Job::CANCELLED);
  Write();
  now_ += std::chrono::days(7);
  Sweep();
  {
    JobReader reader = Read();
    Snapshot& snapshot = reader.snapshot();
    EXPECT_EQ(Must(snapshot.Specs(first + 600)).specs, "");
    EXPECT_EQ(Must(snapshot.Defaults(first)), "");
    EXPECT_EQ(Must(snapshot.Events(ChangeId())).bytes, "");
    EXPECT_THAT(Must(snapshot.Pages({.states = ~0U, .limit = 9})), IsEmpty());
  }
  Accept(1);
  Write();
  EXPECT_THAT(OpenJobs(), ElementsAre(601));
}

TEST_P(Conformance, JobThatRepeatsForEverDoesNotGrowTheStore) {
  const JobId job = Accept(1);
  int32_t attempt = 0;
  const auto run_for_a_week = [&] {
    for (int i = 0; i < 128; ++i) {
      Record(job, v1::Job::STARTED, ++attempt);
      commit_.output.push_back({{job, attempt}, 0, std::string(5000, 'o')});
      Record(job, v1::Job::ACCEPTED, attempt)
          .mutable_result()
          ->set_payload(std::string(5000, 'p'));
    }
    Write();
    now_ += std::chrono::days(7);
    Sweep();
  };
  run_for_a_week();
  const int64_t settled = Bytes();
  for (int week = 0; week < 4; ++week) run_for_a_week();
  EXPECT_LT(Bytes(), settled + 20'000);
  EXPECT_TRUE(HasOutput(job, attempt));
  EXPECT_FALSE(HasOutput(job, attempt - 1));
  EXPECT_TRUE(Must(Read().DescribeJob(job)).attempts(0).has_result());
}

TEST_P(Conformance, CapRemovesTheOldestAndNoMoreThanItMust) {
  constexpr int64_t kCap = 2 * kMiB;
  for (int i = 0; i < 40; ++i) RunJobs(1, 100'000);
  Sweep({.max_bytes = kCap});
  EXPECT_GT(Bytes(), kCap) << "none is a minute old";
  now_ += std::chrono::minutes(1);
  Sweep({.max_bytes = kCap});
  EXPECT_LE(Bytes(), kCap);
  const std::vector<int64_t> kept = FindAll({}, /*descending=*/false);
  ASSERT_GE(kept.size(), 17);
  EXPECT_EQ(kept.front(), 41 - kept.size());
}

// While it lives, SQLite's real file system has the syncs of its logs counted.
class SyncCounter {
 public:
  SyncCounter() {
    real = sqlite3_vfs_find(nullptr);
    counting_ = *real;
    counting_.zName = "counting";
    counting_.xOpen = Open;
    sqlite3_vfs_register(&counting_, /*makeDflt=*/1);
  }
  ~SyncCounter() {
    sqlite3_vfs_unregister(&counting_);
    sqlite3_vfs_register(real, /*makeDflt=*/1);
  }

  static inline int log_syncs = 0;

 private:
  static int Open(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file,
                  int flags, int* out_flags) {
    const int code = real->xOpen(real, name, file, flags, out_flags);
    if (code != SQLITE_OK || (flags & SQLITE_OPEN_WAL) == 0) return code;
    static const auto kSync = file->pMethods->xSync;
    static sqlite3_io_methods methods = *file->pMethods;
    methods.xSync = [](sqlite3_file* log, int how) {
      ++log_syncs;
      return kSync(log, how);
    };
    file->pMethods = &methods;
    return code;
  }

  static inline sqlite3_vfs* real = nullptr;
  sqlite3_vfs counting_{};
};

class Sqlite : public StoreTest {
 protected:
  void Open() { Lead(Must(OpenSqliteStore(file_))); }
  std::unique_ptr<SqliteConnection> Connect() {
    return Must(SqliteConnection::Open(file_));
  }

  std::string Contents() {
    std::ifstream in(file_, std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
  }

  void ExpectRefusal(absl::StatusCode code, const std::string& words) {
    const std::string before = Contents();
    const absl::Status status = OpenSqliteStore(file_).status();
    EXPECT_EQ(status.code(), code) << status;
    EXPECT_THAT(status.ToString(), HasSubstr(words));
    EXPECT_THAT(status.ToString(), HasSubstr("drover.db"));
    EXPECT_TRUE(Contents() == before) << "the file was changed";
  }
};

TEST_F(Sqlite, ReopeningFindsEverything) {
  Open();
  Accept(3);
  Record(JobId(2), v1::Job::COMPLETED);
  Write();
  const Head before = head_;
  store_.reset();
  Open();
  EXPECT_EQ(head_.store_id, before.store_id);
  EXPECT_EQ(head_.epoch, before.epoch + 1);
  EXPECT_EQ(head_.last_job, JobId(3));
  EXPECT_EQ(head_.last_change, ChangeId(4));
  EXPECT_THAT(OpenJobs(), ElementsAre(1, 3));
}

TEST_F(Sqlite, SpaceOfRemovedJobsIsReused) {
  std::vector<uintmax_t> sizes;
  for (int week = 0; week < 4; ++week) {
    Open();
    Sweep();
    RunJobs(300, 5000);
    now_ += std::chrono::days(7);
    store_.reset();
    sizes.push_back(std::filesystem::file_size(file_));
  }
  EXPECT_LT(sizes.back(), sizes.front() * 11 / 10);
}

TEST_F(Sqlite, EveryWriteSyncsTheLog) {
  const SyncCounter counter;
  for (int life = 0; life < 2; ++life) {
    Open();
    for (int i = 0; i < 3; ++i) {
      const int before = SyncCounter::log_syncs;
      Accept(1);
      Write();
      EXPECT_GT(SyncCounter::log_syncs, before);
    }
    EXPECT_EQ(Must(Connect()->QueryBytes("PRAGMA journal_mode")), "wal");
    store_.reset();
  }
}

TEST_F(Sqlite, SnapshotIsUnmovedByAnotherLeadersWrites) {
  Open();
  const auto other = Must(OpenSqliteStore(file_));
  JobReader early = Read();
  const Head head = Must(other->Lead());
  Must(other->Write({.head = head, .pages = {{PageId(1), "log"}}}));
  EXPECT_EQ(Must(early.snapshot().Page(PageId(1))), "");
  EXPECT_TRUE(absl::IsAborted(store_->Write({.head = head_})));
}

TEST_F(Sqlite, WriteThatFailsHalfWayLeavesNothing) {
  Open();
  EXPECT_FALSE(store_
                   ->Write({.head = head_,
                            .pages = {{PageId(1), "log"}},
                            .events = {{ChangeId(1), "a"}, {ChangeId(1), "b"}}})
                   .ok());
  EXPECT_EQ(Must(Read().snapshot().Page(PageId(1))), "");
  Accept(1);
  Write();
  EXPECT_THAT(OpenJobs(), ElementsAre(1));
}

TEST_F(Sqlite, MigrationsRunOnceInOrderAndAllOrNothing) {
  constexpr std::array kScripts = {
      "CREATE TABLE t (n); INSERT INTO t VALUES (1)", "UPDATE t SET n = n + 1",
      "UPDATE t SET n = n * 10", "NONSENSE"};
  const auto db = Connect();
  const auto migrate = [&](size_t count) {
    return Migrate(*db, std::span(kScripts).first(count));
  };
  Must(migrate(1));
  EXPECT_FALSE(migrate(4).ok());
  EXPECT_EQ(Must(db->QueryInteger("PRAGMA user_version")), 1);
  Must(migrate(3));
  Must(migrate(3));
  EXPECT_EQ(Must(db->QueryInteger("SELECT n FROM t")), 20);
}

TEST_F(Sqlite, NewerFileIsRefusedUntouched) {
  Open();
  store_.reset();
  Must(Connect()->RunScript("PRAGMA user_version = 999"));
  ExpectRefusal(absl::StatusCode::kFailedPrecondition, "schema version 999");
}

TEST_F(Sqlite, NewerFileLeftByACrashIsRefusedUntouched) {
  Open();
  store_.reset();
  auto db = Connect();
  sqlite3_db_config(db->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  Must(db->RunScript("PRAGMA user_version = 999"));
  db.reset();
  ExpectRefusal(absl::StatusCode::kFailedPrecondition, "schema version 999");
}

TEST_F(Sqlite, ForeignFileIsRefusedUntouched) {
  Must(Connect()->RunScript("CREATE TABLE recipes (name)"));
  ExpectRefusal(absl::StatusCode::kFailedPrecondition, "not a Drover database");
  std::ofstream(file_) << std::string(5000, 'x');
  ExpectRefusal(absl::StatusCode::kDataLoss, "not a database");
}

TEST_F(Sqlite, FileCutShortIsRefusedUntouched) {
  Open();
  Accept(5000);
  Write();
  store_.reset();
  std::filesystem::resize_file(file_, std::filesystem::file_size(file_) / 2);
  ExpectRefusal(absl::StatusCode::kDataLoss, "malformed");
}

TEST_F(Sqlite, FileWithoutItsHeadIsRefusedUntouched) {
  Open();
  store_.reset();
  Must(Connect()->RunScript("DELETE FROM head"));
  ExpectRefusal(absl::StatusCode::kDataLoss, "damaged");
}

TEST_F(Sqlite, DamagedRowIsDataLoss) {
  Open();
  Accept(1);
  Write();
  Must(Connect()->RunScript("UPDATE pages SET log = substr(log, 1, 5)"));
  EXPECT_TRUE(absl::IsDataLoss(Read().DescribeJob(JobId(1)).status()));
}

}  // namespace
}  // namespace drover
