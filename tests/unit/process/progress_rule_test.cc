// The rules of progress that need no process: amounts of work, and new output.

#include "server/process/progress/progress_rule.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "server/process/progress/output_novelty.h"

namespace drover::process {
namespace {

using namespace std::chrono_literals;

// Whether a job that does this every second makes progress within a window.
bool IsProgress(Activity each_second, std::chrono::seconds window) {
  each_second.elapsed = 1s;
  ProgressRule rule(window);
  for (std::chrono::seconds time{}; time < window; ++time) {
    if (rule.Add(each_second)) return true;
  }
  return false;
}

TEST(ProgressRuleTest, SteadyActivityIsJudgedAlikeAtEveryWindow) {
  const struct {
    const char* what;
    Activity activity;
    bool is_progress;
  } cases[] = {
      {"a fast timer", {.threads = {{60ms, 1000}}}, false},
      {"short bursts", {.threads = {{160ms, 400}}}, true},
      {"an eventfd",
       {.threads = {{.wakes = 100,
                     .io = {800, 800, 200},
                     .has_wake_descriptors = true}}},
       false},
      {"small writes", {.threads = {{.wakes = 1, .io = {0, 2, 1}}}}, true},
      {"a mapped file",
       {.threads = {{.wakes = 20, .io = {.storage_written = 4096}}}},
       false},
      {"polling a file",
       {.threads = {{.wakes = 10, .io = {1000, 0, 20}}}},
       false},
      {"reading a file",
       {.threads = {{.wakes = 10, .io = {1000, 0, 10}}}, .file_advance = 1000},
       true},
      {"keep-alives", {.tcp_sent = 3, .tcp_read = 3}, false},
      {"a slow download", {.tcp_read = 20}, true},
      {"datagrams", {.threads = {{.wakes = 1, .messages = 1}}}, true},
      {"a slow mount",
       {.threads = {{.wakes = 10, .stayed_on_storage = true}}},
       true},
      {"a dead mount",
       {.threads = {{.wakes = 3, .stayed_on_storage = true}}},
       false},
      {"a meter",
       {.threads = {{.wakes = 1, .io = {0, 79, 79}}}, .output = {79, 0, 79}},
       false},
      {"a loop that polls",
       {.threads = {{1ms, 2}},
        .programs_cpu = 40ms,
        .programs_io = {300'000, 30},
        .page_faults = 900},
       false},
      {"a loop that saves",
       {.threads = {{1ms, 2}},
        .programs_io = {0, 30, 1, 0, 4096},
        .page_faults = 900},
       true},
      {"a busy loop of programs",
       {.threads = {{9ms, 500}}, .programs_cpu = 500ms, .page_faults = 50'000},
       true},
      {"a GPU", {.used_gpu = true}, true},
  };
  for (const auto& [what, activity, is_progress] : cases) {
    for (const std::chrono::seconds window : {3s, 30s, 300s})
      EXPECT_EQ(IsProgress(activity, window), is_progress)
          << what << " at " << window.count();
  }
}

TEST(ProgressRuleTest, BurstsOfADeadNfsMountAreNoProgress) {
  ProgressRule rule(3s);
  for (int sample = 0; sample < 600; ++sample) {
    const int64_t wakes = sample % 30 == 0 ? 10 : 0;
    ASSERT_FALSE(
        rule.Add({.elapsed = 100ms,
                  .threads = {{.wakes = wakes, .stayed_on_storage = true}}}));
  }
}

TEST(ProgressRuleTest, HousekeepingNeverAddsUpButABurstOfWorkCountsAtOnce) {
  ProgressRule rule(5min);
  for (int minute = 0; minute < 24 * 60; ++minute)
    ASSERT_FALSE(
        rule.Add({.elapsed = 1min, .threads = {{100ms, 2, {4, 4, 8}}}}));
  EXPECT_TRUE(rule.Add({.elapsed = 15s,
                        .threads = {{1ms, 900}},
                        .programs_cpu = 9s,
                        .page_faults = 900'000}));
}

// Whether any of the last 20 of 60 frames is new. Each is written in pieces.
bool StaysNew(const std::function<std::string(int)>& frame,
              size_t piece_bytes) {
  OutputNovelty novelty;
  bool is_new = false;
  for (int i = 0; i < 60; ++i) {
    const std::string text = frame(i);
    for (size_t at = 0; at < text.size(); at += piece_bytes) {
      const bool added =
          novelty.Add(StandardStream::kStderr, text.substr(at, piece_bytes));
      is_new |= added && i >= 40;
    }
  }
  return is_new;
}

TEST(OutputNoveltyTest, OnlyWhatShowsWorkIsNew) {
  using absl::StrFormat;
  const auto is_new = [](const std::function<std::string(int)>& frame) {
    return StaysNew(frame, 1000);
  };
  const auto stalled_meter = [](int i) {
    return StrFormat("\r 50  195k   50 97k  %5d  0  0:01:%02d --:--:--",
                     9000 / (i + 1), i);
  };
  EXPECT_FALSE(is_new(stalled_meter));
  EXPECT_FALSE(StaysNew(stalled_meter, 1));
  EXPECT_FALSE(is_new([](int i) {
    return StrFormat("\r 3/9 [00:%02d<00:09, %.2fit/s]", i, 3.0 / (i + 1));
  }));
  EXPECT_FALSE(is_new([](int i) { return StrFormat("\b%c", "|/-\\"[i % 4]); }));
  EXPECT_FALSE(is_new([](int) { return "."; }));
  EXPECT_FALSE(is_new([](int i) {
    return StrFormat("2026-01-02T03:04:%02d.%03dZ refused\r\n", i, i * 7);
  }));
  EXPECT_FALSE(is_new([](int i) {
    return StrFormat("attempt %d at 0x7f%x\nwaited %dm%ds\n", i, i * 99, i / 9,
                     i);
  }));

  EXPECT_TRUE(
      is_new([](int i) { return StrFormat("\r%3d%% 0:00:%02d", i, i); }));
  EXPECT_TRUE(
      is_new([](int i) { return StrFormat("\r%d files left", 100 - i); }));
  EXPECT_TRUE(is_new([](int i) { return "\r[" + std::string(i, '#') + "]"; }));
  EXPECT_FALSE(
      is_new([](int i) { return StrFormat("%d retries left\n", 100 - i); }));
  EXPECT_TRUE(is_new([](int i) { return StrFormat("%d left\n", 100 - i); }));
  EXPECT_TRUE(is_new(
      [](int i) { return StrFormat("10.0.0.7:%d is open\n", 1000 + i); }));
  EXPECT_TRUE(is_new([](int i) { return StrFormat("{\"id\": %d}, ", i); }));
}

TEST(OutputNoveltyTest, MeterIsNewOnlyWhileItsAmountsGrow) {
  OutputNovelty novelty;
  const auto draw = [&](const std::string& frame) {
    return novelty.Add(StandardStream::kStderr, frame + "\r");
  };
  EXPECT_FALSE(draw("  0     0     0 --:--:-- --:--:--"));
  EXPECT_FALSE(draw("  0     0     0  0:00:01 --:--:--"));
  EXPECT_TRUE(draw("  1  9999k 9999k  0:00:02  0:03:00"));
  EXPECT_TRUE(draw("  1  10.5M  5000k  0:00:03  0:03:00"));
  EXPECT_FALSE(draw("  1  10.5M  99999  0:01:50  1d 02h"));
}

TEST(OutputNoveltyTest, AnyLineIsARepeatTheSecondTimeAndEveryByteIsCounted) {
  std::mt19937 random(5);
  OutputNovelty novelty;
  for (int i = 0; i < 2000; ++i) {
    OutputNovelty fresh;
    std::string line;
    for (size_t size = random() % 40; size > 0; --size)
      line += "0019:.,/ sx\xff"[random() % 12];
    line += '\n';
    fresh.Add(StandardStream::kStdout, line);
    ASSERT_FALSE(fresh.Add(StandardStream::kStdout, line)) << line;
    novelty.Add(StandardStream::kStdout, "\r" + line);
    ASSERT_EQ(novelty.Take().bytes, std::ssize(line) + 1);
  }
}

}  // namespace
}  // namespace drover::process
