// The conformance tests, which run on the memory, SQLite and PostgreSQL stores.

#include <atomic>
#include <random>
#include <thread>

#include "client/base/limits.h"
#include "server/store/entry_table.h"
#include "server/store/memory/memory_store.h"
#include "server/store/postgres/postgres_store.h"
#include "tests/unit/store/postgres_test_server.h"
#include "tests/unit/store/store_fixture.h"

namespace drover {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Conformance : public StoreTest,
                    public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    StoreTest::SetUp();
    if (GetParam() == "memory") return UseStore(MakeMemoryStore());
    if (GetParam() == "sqlite") return OpenSqlite();
    database_ = postgres::NewSchema();
    if (!database_) GTEST_SKIP() << postgres::kNoServer;
    Must(postgres::Prepare(*database_, Keyring()));
    ASSERT_TRUE(Must(election_.emplace(*database_).TryToLead("here", KeyId(7)))
                    .is_self);
    UseStore(postgres::MakeStore(*database_, *election_));
  }

  void TearDown() override {
    // After every test, PostgreSQL's running count of bytes must match its
    // rows.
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
  const StoreHead next = Must(store_->BeginEpoch());
  EXPECT_GT(next.epoch, head_.epoch);
  Accept(1);
  EXPECT_TRUE(absl::IsAborted(store_->Write(
      Must(CommitsToRows(std::array{&commit_}, head_, *store_)))));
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
  EXPECT_EQ(Must(reader.ReadOwnSpec(JobId(600), work)).first, JobId(1));
  EXPECT_FALSE(Must(reader.ReadOwnSpec(plain, work)).spec->has_task());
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

TEST_P(Conformance, FindByStateGoesOnlySoFarAndStepsOverGaps) {
  const std::vector<int64_t> ids = {5, 131'072, 131'104, 300'000,
                                    5'000'000'000};
  head_.last_job = JobId(ids.back());
  for (const int64_t id : ids) {
    Record(JobId(id), v1::Job::ACCEPTED);
    Record(JobId(id), v1::Job::FAILED);
  }
  Write();
  v1::JobFilter filter;
  filter.add_states(v1::Job::FAILED);
  EXPECT_EQ(FindAll(filter, /*descending=*/false), ids);
  EXPECT_EQ(FindAll(filter, /*descending=*/true),
            std::vector(ids.rbegin(), ids.rend()));

  filter.set_states(0, v1::Job::CANCELLED);
  int calls = 0;
  for (JobReader::Scan scan{JobId(1)}; scan.next; ++calls)
    EXPECT_THAT(Must(Read().Find(filter, 1, scan)), IsEmpty());
  EXPECT_EQ(calls, 4);
}

TEST_P(Conformance, FindReadsOnlySoManyBytesOfSpecs) {
  v1::ScheduleRequest request;
  for (int i = 0; i < 20; ++i)
    request.add_jobs()->mutable_task()->set_payload(
        std::string(1'000'000, 'p'));
  request.mutable_jobs(19)->set_queue("last");
  Accept(request);
  Write();
  v1::JobFilter filter;
  filter.set_queue("last");
  JobReader::Scan scan{JobId(1)};
  EXPECT_THAT(Must(Read().Find(filter, 9, scan)), IsEmpty());
  EXPECT_THAT(Must(Read().Find(filter, 9, scan)), ElementsAre(JobId(20)));
}

TEST_P(Conformance, JobIsOpenWhileUnfinishedOrHeldAndAgainWhenRescheduled) {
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
  // The other job's changes cause the shared page to be trimmed many times.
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

TEST_P(Conformance, OutputThatIsSentAgainInOtherPiecesIsKeptOnce) {
  const OutputKey key{JobId(1), 1};
  const std::string all = "0123456789abcdefghij";
  const auto send = [&](int from, int to, bool may_repeat) {
    commit_.output.push_back({.key = key,
                              .offset = from,
                              .data = all.substr(from, to - from),
                              .may_repeat = may_repeat});
  };
  send(0, 6, false);
  send(6, 8, false);
  send(12, 14, false);
  Write();
  send(0, 2, true);
  Write();
  EXPECT_EQ(Must(Read().snapshot().Output(key, 2, 1)).at(0).data, "012345");
  send(2, 17, true);
  send(14, 15, false);
  send(16, 20, true);
  Write();
  for (size_t offset = 0; offset < all.size(); ++offset) {
    const std::vector<OutputChunk> chunks =
        Must(Read().snapshot().Output(key, static_cast<int64_t>(offset), 100));
    std::string read;
    for (const OutputChunk& chunk : chunks) read += chunk.data;
    ASSERT_LE(chunks.at(0).offset, offset);
    EXPECT_EQ(read, all.substr(chunks.at(0).offset));
  }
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
  EXPECT_TRUE(kept == written.substr(0, kMaxOutputTailBytes) +
                          written.substr(kEnd - kMaxOutputTailBytes));
  EXPECT_EQ(Must(reader.snapshot().Output(key, 9'000'000, 1)).at(0).offset,
            kEnd - kMaxOutputTailBytes);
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

TEST_P(Conformance, RunTimesAreRecoveredUntilTheirKindIsForgotten) {
  for (const char* kind : {"task:kept", "task:forgotten"}) {
    commit_.run_times.emplace_back().set_kind(kind);
    commit_.run_times.back().add_recent_us(7);
  }
  Write();
  commit_.run_times.emplace_back().set_kind("task:forgotten");
  Write();
  const RecoveredState state = Must(ReadRecoveredState(Read().snapshot()));
  ASSERT_EQ(state.run_times.size(), 1);
  EXPECT_EQ(state.run_times[0].kind(), "task:kept");
  EXPECT_EQ(state.run_times[0].recent_us(0), 7);
}

TEST_P(Conformance, EntriesAreFoundByRangeAndByPrefixInUnsignedOrder) {
  Rows rows{.head = head_};
  for (const char* key : {"b", "a\xff\xff", "a", "a\x01", "a\xff", "\xff"})
    rows.entries.push_back({EntryKind::kSavedState, key, ""});
  Must(store_->Write(std::move(rows)));
  JobReader reader = Read();
  const auto keys = [&](const std::string& prefix) {
    std::vector<std::string> found;
    for (const SavedState& saved_state :
         Must(SavedStatesWithPrefix(reader.snapshot(), prefix)))
      found.push_back(saved_state.key());
    return found;
  };
  EXPECT_THAT(keys("a"), ElementsAre("a", "a\x01", "a\xff", "a\xff\xff"));
  EXPECT_THAT(keys("a\xff"), ElementsAre("a\xff", "a\xff\xff"));
  EXPECT_THAT(keys("\xff"), ElementsAre("\xff"));
  EXPECT_EQ(keys("").size(), 6);
  EXPECT_THAT(
      Must(reader.snapshot().Entries(EntryKind::kSavedState, "a\x02", "", 1)),
      ElementsAre(FieldsAre("a\xff", "")));
}

TEST_P(Conformance, LongKeysThatDifferOnlyAtTheirEndsStayApartAndInOrder) {
  std::string stem(8000, '\0');
  std::ranges::generate(stem, std::minstd_rand(1));
  for (const char* end : {"b", "c", "a"})
    commit_.saved_states.push_back({stem + end, end});
  Write();
  commit_.saved_states.push_back({stem + "b"});
  Write();
  std::string values;
  for (const SavedState& saved_state :
       Must(SavedStatesWithPrefix(Read().snapshot(), stem)))
    values += saved_state.value();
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
  const ChangeId events_with_details = head_.last_change;
  now_ += std::chrono::days(7);
  Sweep();
  EXPECT_THAT(FindAll({}, /*descending=*/false), ElementsAre(301));
  EXPECT_EQ(Must(Read().DescribeJob(open)).spec().task().name(), "noop");
  EXPECT_THAT(Read().DescribeJob(open + 1).status().ToString(),
              HasSubstr("has been removed"));
  EXPECT_TRUE(HasOutput(open, 1));
  EXPECT_FALSE(HasOutput(open - 1, 1) || HasOutput(open + 1, 1));
  EXPECT_EQ(Must(Read().snapshot().Details(events_with_details)), "");
  EXPECT_EQ(Read().head().horizon, events_with_details);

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

}  // namespace
}  // namespace drover
