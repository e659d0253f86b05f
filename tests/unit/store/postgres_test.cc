// Tests what only the PostgreSQL store has: the election and its migrations.

#include <gtest/gtest.h>

#include <array>
#include <future>

#include "server/store/postgres/postgres_store.h"
#include "server/store/postgres/schema.h"
#include "tests/unit/store/postgres_test_server.h"

namespace drover::postgres {
namespace {

class Postgres : public testing::Test {
 protected:
  void SetUp() override {
    const std::optional<Target> schema = NewSchema();
    if (!schema) GTEST_SKIP() << kNoServer;
    target_ = *schema;
  }

  Target target_;
};

TEST_F(Postgres, OneLeadsUntilItResigns) {
  ASSERT_EQ(Prepare(target_, Keyring()), absl::OkStatus());
  Election first(target_), second(target_);
  EXPECT_EQ(second.CurrentLeader()->address, "");
  EXPECT_TRUE(first.TryToLead("first", KeyId(7))->is_self);
  EXPECT_FALSE(second.TryToLead("second", KeyId(7))->is_self);
  EXPECT_EQ(second.CurrentLeader()->address, "first");
  EXPECT_EQ(second.CurrentLeader()->key, KeyId(7));
  EXPECT_TRUE(first.CheckLeading().ok() && !second.CheckLeading().ok());
  first.Resign();
  EXPECT_TRUE(second.TryToLead("second", KeyId(7))->is_self);
  EXPECT_TRUE(second.CheckLeading().ok() && !first.CheckLeading().ok());
}

TEST_F(Postgres, DatabaseFencesALeaderThatStillThinksItLeads) {
  ASSERT_EQ(Prepare(target_, Keyring()), absl::OkStatus());
  Election old(target_), successor(target_);
  ASSERT_TRUE(old.TryToLead("old", KeyId(7))->is_self);
  const auto old_store = MakeStore(target_, old);
  Rows rows{.head = old_store->BeginEpoch().value(),
            .events = {{ChangeId(1), "stale"}}};
  // The term expires early, as if the database's clock had jumped.
  Query(target_,
        "UPDATE drover_leader SET secret = 'gone', term_end = '-infinity'");
  ASSERT_TRUE(successor.TryToLead("heir", KeyId(7))->is_self);
  const auto store = MakeStore(target_, successor);
  const Epoch epoch = store->BeginEpoch()->epoch;

  EXPECT_FALSE(old_store->Write(rows).ok());
  EXPECT_FALSE(old_store->BeginEpoch().ok());
  const auto snapshot = store->Read().value();
  EXPECT_EQ(snapshot->head().epoch, epoch);
  EXPECT_EQ(snapshot->Events(ChangeId())->bytes, "");
}

TEST_F(Postgres, ACommitThatHangsEndsWithTheTerm) {
  ASSERT_EQ(Prepare(target_, Keyring()), absl::OkStatus());
  Election election(target_);
  ASSERT_TRUE(election.TryToLead("only", KeyId(7))->is_self);
  const auto store = MakeStore(target_, election);
  const Rows rows{.head = store->BeginEpoch().value()};
  const auto holder = Connection::Open(target_).value();
  ASSERT_TRUE(holder->Run({{"BEGIN"}, {"LOCK drover_head"}}, kLongLimit).ok());

  auto written = std::async([&] { return store->Write(rows); });
  election.EndTermWithin(std::chrono::milliseconds(200));
  EXPECT_EQ(written.get().message(), "this replica has lost the lead");
}

TEST_F(Postgres, ACommitWhoseOutcomeIsUnknownIsNotReadBeforeTheNextEpoch) {
  ASSERT_EQ(Prepare(target_, Keyring()), absl::OkStatus());
  Election election(target_);
  ASSERT_TRUE(election.TryToLead("only", KeyId(7))->is_self);
  const auto store = MakeStore(target_, election);
  const Rows rows{.head = store->BeginEpoch().value(),
                  .events = {{ChangeId(1), "once"}, {ChangeId(1), "twice"}}};
  ASSERT_FALSE(store->Write(rows).ok());
  EXPECT_TRUE(store->Read().ok());
  // Pretends that the failed write was committed on the primary alone.
  Query(target_, "UPDATE drover_head SET last_change = 1");
  EXPECT_TRUE(absl::IsUnavailable(store->Read().status()));
  ASSERT_TRUE(store->BeginEpoch().ok());
  EXPECT_EQ(store->Read().value()->head().last_change, ChangeId(1));
}

TEST_F(Postgres, MigrationsRunOnceInOrderAndAllOrNothing) {
  const auto migrate = [&](std::span<const char* const> scripts) {
    return Migrate(*Connection::Open(target_).value(), scripts,
                   [](int64_t) { return absl::OkStatus(); });
  };
  constexpr std::array kScripts = {
      "CREATE TABLE t (n bigint); INSERT INTO t VALUES (1);",
      "UPDATE t SET n = n + 1;", "UPDATE t SET n = n * 10;",
      "UPDATE nothing SET n = 0;"};
  const auto value = [&] {
    return Query(target_, "SELECT n FROM t").Integer(0, 0);
  };
  EXPECT_TRUE(migrate(std::span(kScripts).first(1)).ok());
  EXPECT_FALSE(migrate(kScripts).ok());
  EXPECT_EQ(value(), 1);
  for (int i = 0; i < 2; ++i)
    EXPECT_TRUE(migrate(std::span(kScripts).first(3)).ok());
  EXPECT_EQ(value(), 20);
  EXPECT_TRUE(
      absl::IsFailedPrecondition(migrate(std::span(kScripts).first(2))));
}

}  // namespace
}  // namespace drover::postgres
