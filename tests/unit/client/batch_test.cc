// Tests batches that are so large that the client sends them in parts.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "client/parts.h"
#include "drover/client.h"
#include "drover/work_manager.h"
#include "tests/unit/client/live_server.h"

namespace drover::client {
namespace {

TEST(SplitBatch, IndexesCountThroughAllOfItsParts) {
  LiveServer server;
  const Client client = Client::Connect(OptionsFor(server.socket())).value();
  ASSERT_TRUE(client.PauseQueue("default").value().paused());
  v1::ScheduleRequest request;
  request.mutable_defaults()->mutable_task()->set_name("noop");
  for (int i = 0; i < 10'003; ++i) request.add_jobs();

  request.mutable_jobs(0)->add_depends_on_index(10'000);
  EXPECT_THAT(client.Schedule(request).status.ToString(),
              testing::HasSubstr("too large for one Schedule"));
  EXPECT_TRUE(absl::IsNotFound(client.GetJob(1).status()));

  request.mutable_jobs(0)->Clear();
  request.mutable_jobs(5)->set_unique_key("key");
  request.mutable_jobs(10'000)->set_unique_key("key");
  for (const int index : {7, 10'000, 10'002})
    request.mutable_jobs(10'001)->add_depends_on_index(index);
  const auto [status, ids, duplicates, warnings] = client.Schedule(request);
  ASSERT_TRUE(status.ok()) << status;
  EXPECT_THAT(duplicates, testing::ElementsAre(10'000));
  EXPECT_THAT(client.GetJob(ids[10'001]).value().spec().depends_on(),
              testing::ElementsAre(ids[5], ids[7], ids[10'002]));

  EXPECT_FALSE(client.ResumeQueue("default").value().paused());
  EXPECT_TRUE(client.WaitForAll(ids).value().all_finished());

  // A WorkManager refuses unique keys, because it could not follow an existing
  // job that has the key.
  EXPECT_TRUE(
      absl::IsInvalidArgument(WorkManager(client).Schedule(request).status));
}

TEST(SplitBatch, LongestRequestIdServesForAllOfItsParts) {
  LiveServer server;
  const Client client = Client::Connect(OptionsFor(server.socket())).value();
  ASSERT_TRUE(client.PauseQueue("default").value().paused());
  v1::ScheduleRequest request;
  request.mutable_defaults()->mutable_task()->set_name("noop");
  for (int i = 0; i < 10'001; ++i) request.add_jobs();
  const auto last_id = [&](char last_byte) {
    request.set_request_id(std::string(127, 'x') + last_byte);
    const auto [status, ids, duplicates, warnings] = client.Schedule(request);
    EXPECT_TRUE(status.ok()) << status;
    return ids.at(10'000);
  };
  EXPECT_EQ(last_id('a'), 10'001);
  EXPECT_EQ(last_id('b'), 20'002);
  EXPECT_EQ(last_id('a'), 10'001);
}

// The ids must never change, because another build of the program may send the
// same batch again.
TEST(SplitBatch, RequestIdsOfPartsAreFixed) {
  const std::string longest_kept(122, 'x');
  EXPECT_EQ(RequestIdOfPart(longest_kept, 10'000), longest_kept + "+10000");
  EXPECT_EQ(RequestIdOfPart(longest_kept, 100'000),
            "86a68bfdedbca6ad9aa5a2cb1ddc6355+100000");
}

}  // namespace
}  // namespace drover::client
