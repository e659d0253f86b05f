#include "server/store/request_id_filter.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <string>
#include <utility>

#include "client/base/limits.h"
#include "tests/unit/store/store_fixture.h"

namespace drover {
namespace {

TEST(RequestIdFilter, KeepsAnIdForItsLifetimeAndThenForgetsIt) {
  RequestIdFilter filter;
  std::minstd_rand random(1);
  std::deque<std::pair<std::string, WallTime>> live;
  WallTime now(std::chrono::years(50));
  for (int i = 0; i < 500; ++i) {
    // The clock is sometimes set back.
    now += std::chrono::minutes(static_cast<int>(random() % 100) - 20);
    const std::string id = std::to_string(i);
    EXPECT_FALSE(filter.MayHave(id));
    filter.Add(id, now);
    live.emplace_back(id, now);
    std::erase_if(live, [&](const auto& entry) {
      return entry.second + kRequestIdLifetime < now;
    });
    for (const auto& [known, time] : live)
      ASSERT_TRUE(filter.MayHave(known)) << known << " at " << i;
  }
  EXPECT_FALSE(filter.MayHave("0"));
}

using SqliteRequests = StoreTest;

TEST_F(SqliteRequests, AreKnownWithoutAReadAndAfterARestart) {
  OpenSqlite();
  Maintain();
  EXPECT_FALSE(store_->MayHaveRequest("a"));
  Accept(1, "a");
  Write();
  EXPECT_TRUE(store_->MayHaveRequest("a"));
  OpenSqlite();
  EXPECT_TRUE(store_->MayHaveRequest("a"));
  Maintain();
  EXPECT_TRUE(store_->MayHaveRequest("a"));
  EXPECT_FALSE(store_->MayHaveRequest("b"));
}

TEST_F(SqliteRequests, AreLoadedInStepsAfterAStartAndNeverDeniedMeanwhile) {
  constexpr int kRequests = 25'000;
  OpenSqlite();
  Rows rows{.head = head_};
  for (int i = 1; i <= kRequests; ++i)
    rows.requests.push_back({std::to_string(i), {JobId(i), 1}, now_, ""});
  Must(store_->Write(std::move(rows)));
  OpenSqlite();
  EXPECT_TRUE(store_->Maintain());
  EXPECT_TRUE(store_->MayHaveRequest(std::to_string(kRequests)));
  Maintain();
  for (int i = 1; i <= kRequests; ++i)
    ASSERT_TRUE(store_->MayHaveRequest(std::to_string(i))) << i;
  EXPECT_FALSE(store_->MayHaveRequest("new"));
}

}  // namespace
}  // namespace drover
