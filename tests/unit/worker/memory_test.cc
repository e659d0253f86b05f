// The rules about memory that need no real command: a tree's peak, a
// container's limit, and which job the guard blames.

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "server/process/memory/container.h"
#include "server/process/memory/peak.h"
#include "server/worker/memory_guard.h"

namespace drover::worker {
namespace {

constexpr int64_t Mebibytes(int64_t count) { return count << 20; }

process::CommandResult EndedWith(int64_t peak, int64_t faulted) {
  return {.peak_memory_bytes = static_cast<uint64_t>(peak),
          .page_faults = static_cast<uint64_t>(faulted / getpagesize())};
}

TEST(MemoryPeakTest, TheKernelsPeakCountsAsFarAsPageFaultsExplainIt) {
  const process::MemoryPeak peak;
  EXPECT_EQ(peak.ProvenBytes(EndedWith(Mebibytes(108), Mebibytes(101))),
            Mebibytes(100));
  EXPECT_EQ(peak.ProvenBytes(EndedWith(Mebibytes(108), Mebibytes(7))),
            Mebibytes(7));
}

TEST(MemoryPeakTest, FaultsSpreadOverManySamplesProveNothing) {
  process::MemoryPeak peak;
  for (int i = 1; i <= 100; ++i)
    peak.Add({.page_faults = Mebibytes(i) / getpagesize()});
  EXPECT_EQ(peak.ProvenBytes(EndedWith(Mebibytes(90), Mebibytes(100))),
            Mebibytes(1));
}

TEST(MemoryPeakTest, OnlySamplesCountForATreeThatMapsLargeFiles) {
  process::MemoryPeak peak;
  peak.Add({.proven_bytes = Mebibytes(5), .mapped_file_bytes = Mebibytes(50)});
  EXPECT_EQ(peak.ProvenBytes(EndedWith(Mebibytes(900), Mebibytes(900))),
            Mebibytes(5));
}

TEST(MemoryPeakTest, ATakeoverGoesOnFromTheLastSample) {
  process::MemoryPeak earlier;
  earlier.Add({.proven_bytes = Mebibytes(30)});
  for (int i = 1; i <= 100; ++i)
    earlier.Add({.page_faults = Mebibytes(i) / getpagesize()});
  const process::MemoryPeak peak(earlier.seen());
  EXPECT_EQ(peak.ProvenBytes(EndedWith(Mebibytes(900), Mebibytes(101))),
            Mebibytes(30));
  EXPECT_EQ(peak.ProvenBytes(EndedWith(Mebibytes(900), Mebibytes(300))),
            Mebibytes(200));
}

// Plain files that stand for those of a cgroup.
class ContainerTest : public ::testing::Test {
 protected:
  ~ContainerTest() override { std::filesystem::remove_all(files_.mount); }

  void Write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = files_.mount + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }

  const std::string folder_ =
      absl::StrCat(::testing::TempDir(), "drover-cgroup-", getpid());
  const process::CgroupFiles files_{.membership = folder_ + "/membership",
                                    .mount = folder_};
};

TEST_F(ContainerTest, TheLowestLimitOfAnyAncestorApplies) {
  Write("membership", "0::/pod/box/server");
  Write("pod/box/server/memory.max", "max");
  EXPECT_FALSE(process::FindContainer(files_));
  Write("pod/box/memory.max", "3000000");
  Write("pod/memory.max", "2000000");
  Write("pod/memory.swap.max", "0");
  Write("pod/memory.stat",
        "anon 500000\nfile 1400000\nkernel 90000\nshmem 100000\n"
        "slab_reclaimable 60000\ninactive_anon 1");
  const auto container = process::FindContainer(files_);
  ASSERT_TRUE(container);
  EXPECT_EQ(container->limit_bytes, 2'000'000);
  EXPECT_EQ(process::ReadFreeBytes(*container), 1'370'000);
}

TEST_F(ContainerTest, Version1IsReadAtTheMountIfThePathIsTheHosts) {
  Write("membership", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/");
  Write("memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_FALSE(process::FindContainer(files_));
  Write("memory/memory.limit_in_bytes", "2000000");
  Write("memory/memory.swappiness", "0");
  Write("memory/memory.stat",
        "rss 1\ntotal_cache 1400000\ntotal_rss 500000\ntotal_shmem 100000");
  const auto container = process::FindContainer(files_);
  ASSERT_TRUE(container);
  EXPECT_EQ(process::ReadFreeBytes(*container), 1'400'000);
}

class FakeGuardedJob final : public MemoryGuard::Job {
 public:
  explicit FakeGuardedJob(int64_t excess) : excess_(excess) {}

  int64_t MeasureExcess() override {
    ++measures;
    measures.notify_all();
    return excess_;
  }
  void StopForContainer(int64_t /*limit*/, int64_t /*excess*/) override {
    stopped = true;
    stopped.notify_all();
  }

  std::atomic<int> measures{0};
  std::atomic<bool> stopped{false};

 private:
  const int64_t excess_;
};

class MemoryGuardTest : public ContainerTest {
 protected:
  MemoryGuardTest() {
    Write("membership", "0::/");
    Write("memory.max", absl::StrCat(Mebibytes(200)));
    Write("memory.swap.max", "0");
    Write("memory.stat", absl::StrCat("anon ", Mebibytes(195)));
  }
};

TEST_F(MemoryGuardTest, StopsOneJobAtATimeBeginningWithTheLargest) {
  FakeGuardedJob small(Mebibytes(30));
  FakeGuardedJob large(Mebibytes(90));
  MemoryGuard guard(files_);
  guard.Add(small);
  guard.Add(large);
  guard.RefreshLimit();
  large.stopped.wait(false);
  // The container is still full after that job has gone.
  guard.Remove(large);
  small.stopped.wait(false);
  EXPECT_EQ(large.measures, 1);
  EXPECT_EQ(small.measures, 2);
}

TEST_F(MemoryGuardTest, SparesJobsIfSomethingElseHasFilledTheContainer) {
  FakeGuardedJob job(Mebibytes(3));
  {
    MemoryGuard guard(files_);
    guard.Add(job);
    guard.RefreshLimit();
    job.measures.wait(0);
  }
  EXPECT_FALSE(job.stopped);
}

}  // namespace
}  // namespace drover::worker
