#include "server/config/gpus.h"

#include <gtest/gtest.h>

#include "absl/strings/str_join.h"

namespace drover {
namespace {

// Returns the ids that are chosen on a machine with `found`, or the error.
std::string ChosenGpus(std::vector<std::string> found,
                       const CudaVariables& variables = {},
                       std::optional<int> count = {}) {
  const auto ids = ChooseGpus(std::move(found), variables, count);
  return ids.ok() ? absl::StrJoin(*ids, " ")
                  : std::string(ids.status().message());
}

TEST(Gpus, SettingOverridesWhatIsFound) {
  EXPECT_EQ(ChosenGpus({"GPU-a", "GPU-b"}), "GPU-a GPU-b");
  EXPECT_EQ(ChosenGpus({"GPU-a", "GPU-b"}, {}, 1), "GPU-a");
  EXPECT_EQ(ChosenGpus({}), "");
  EXPECT_EQ(ChosenGpus({}, {}, 2), "0 1");
}

TEST(Gpus, WorkerKeepsWithinItsOwnVisibleDevices) {
  const std::vector<std::string> two = {"GPU-a", "GPU-b"};
  EXPECT_EQ(ChosenGpus(two, {"1"}), "1");
  EXPECT_EQ(ChosenGpus(two, {.visible_devices = "1", .in_bus_order = true}),
            "GPU-b");
  EXPECT_EQ(ChosenGpus(two, {"MIG-x, MIG-y,MIG-z"}), "MIG-x MIG-y MIG-z");
  EXPECT_EQ(ChosenGpus(two, {"0,0,7,1"}), "0");
  EXPECT_EQ(ChosenGpus(two, {""}), "");
  EXPECT_EQ(ChosenGpus(two, {"-1"}), "");
  EXPECT_EQ(ChosenGpus({}, {"2,3"}), "");
  EXPECT_EQ(ChosenGpus({}, {"2,3"}, 2), "2 3");
  EXPECT_EQ(ChosenGpus(two, {"1"}, 2),
            "gpus is 2, but CUDA_VISIBLE_DEVICES allows 1");
}

}  // namespace
}  // namespace drover
