// Replays the recorded samples of real programs at the default window. A short
// window cannot show that a runtime's housekeeping, which comes minutes apart,
// is not taken for progress.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "server/process/progress/progress_rule.h"
#include "server/worker/stuck_rule.h"
#include "tests/unit/worker/recording.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;

struct Verdict {
  pool::Duration at;
  bool stuck;
};

std::vector<Verdict> Replay(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string command;
  std::getline(file, command);
  process::ProgressRule progress(5min);
  StuckRule rule({.stall_after = 5min});
  std::vector<Verdict> verdicts;
  pool::Duration now{};
  for (RecordedSample sample; ReadSample(file, sample);) {
    now += sample.activity.elapsed;
    // The first tick asks for the sample, and the second receives it.
    rule.Evaluate({.running_for = now, .silent_for = now});
    const bool moved = progress.Add(sample.activity) || sample.has_new_output;
    const StuckRule::Decision decision =
        rule.Evaluate({.running_for = now,
                       .silent_for = now,
                       .reading = process::Reading{.made_progress = moved}});
    verdicts.push_back({now, decision.stuck_state.stuck()});
  }
  return verdicts;
}

TEST(RecordingsTest, HangsStallOnTimeAndForGoodAndSlowWorkNever) {
  int recordings = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(DROVER_RECORDINGS)) {
    SCOPED_TRACE(entry.path().filename());
    ++recordings;
    const bool hung = entry.path().extension() == ".hung";
    const std::vector<Verdict> verdicts = Replay(entry.path());
    ASSERT_TRUE(!verdicts.empty() && verdicts.back().at > 10min);
    for (const auto& [at, stuck] : verdicts)
      ASSERT_EQ(stuck, hung && at >= 5min) << "after " << at / 1s << " s";
  }
  EXPECT_GE(recordings, 8);
}

}  // namespace
}  // namespace drover::worker
