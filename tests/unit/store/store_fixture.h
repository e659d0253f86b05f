// The fixture of the stores' tests: a temporary folder, and helpers that fill a
// store and read it back.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <numeric>

#include "server/store/job_reader.h"
#include "server/store/removal_planner.h"
#include "server/store/sqlite/sqlite_store.h"
#include "tests/store_calls.h"

namespace drover {

inline std::string EveryByte() {
  std::string bytes(256, '\0');
  std::iota(bytes.begin(), bytes.end(), '\0');
  return bytes;
}

// The helpers add to `commit_` as a scheduler would, and Write stores it.
class StoreTest : public testing::Test {
 protected:
  using Change = record::Change;

  void SetUp() override {
    std::string folder = testing::TempDir() + "drover-store-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    file_ = std::filesystem::path(folder) / "drover.db";
  }

  void TearDown() override {
    store_.reset();
    std::filesystem::remove_all(file_.parent_path());
  }

  void UseStore(std::unique_ptr<Store> store) {
    store_ = std::move(store);
    head_ = Must(store_->BeginEpoch());
  }

  // Closes any store that is open, and opens the SQLite store in `file_`.
  void OpenSqlite() {
    store_.reset();
    UseStore(Must(OpenSqliteStore(file_, Keyring())));
  }

  JobId Accept(const v1::ScheduleRequest& request) {
    const JobId first(std::ssize(revisions_) + 1);
    commit_.batches.push_back(
        {first, now_, MakeSubmission(request, Catalog())});
    for (int i = 0; i < request.jobs_size(); ++i)
      Record(first + i, v1::Job::ACCEPTED);
    return first;
  }

  // Accepts `count` jobs. Each job's payload is its id, and every third job is
  // in the queue "third".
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
    MustWrite(std::array{&commit_}, head_, *store_);
    commit_ = {};
  }

  JobReader Read() { return Must(JobReader::Open(*store_)); }

  // Runs retention to its end, as if the scheduler needed no finished job.
  void Sweep(const RetentionRules& rules = {}) {
    const auto plan = [&] {
      JobReader reader = Read();
      return Must(RemovalPlanner().Plan(reader, rules, now_, [](auto&) {}));
    };
    while (const std::optional<Removal> removal = plan()) {
      commit_.removals = {*removal};
      Write();
    }
  }

  void Maintain() {
    while (store_->Maintain()) {
    }
  }

  // Writes `count` completed jobs, each with some output and with a result that
  // is large enough for a row of details.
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
  StoreHead head_;
  Commit commit_;
  WallTime now_{std::chrono::hours(500'000)};

 private:
  int64_t last_change_ = 0;
  std::map<JobId, uint32_t> revisions_;
};

}  // namespace drover
