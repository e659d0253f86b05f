// Fuzz targets for what is read from the kernel. Much of it is text that a job
// can choose.

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/config/host.h"
#include "server/process/diagnose/file_locks.h"
#include "server/process/diagnose/inspector.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/socket_diag.h"
#include "server/process/diagnose/system_call.h"
#include "server/process/diagnose/tree.h"
#include "server/process/progress/meter.h"
#include "tests/fuzz/fake_kernel.h"
#include "tests/fuzz/targets.h"

namespace drover::fuzz {

// The input is a FakeKernel's script, and also a process's name.
void ProcFiles(std::string_view input) {
  constexpr pid_t kPid = 812;
  const std::string name(input);
  const auto stat = process::ParseStat(
      "812 (" + name +
      ") S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n");
  DROVER_PROMISE(stat && stat->name == name && stat->state == 'S' &&
                 stat->parent == 4 && stat->start_ticks == 22);

  FakeKernel kernel(input);
  kernel.Add("pagemap", std::string(16, '\xff'));  // Two pages are resident.
  const auto inspected = process::Inspector(std::vector{kPid})
                             .Inspect(kPid, {kPid})
                             .value_or(process::InspectedProcess());
  for (const process::InspectedThread& thread : inspected.threads) {
    const process::ThreadReport& report = thread.report;
    DROVER_PROMISE(!report.phrase.empty() && report.lock_holder >= 0);
    for (const std::string* path :
         {&report.path, &report.mount_point, &report.file_system})
      DROVER_PROMISE(path->size() <= process::kMaxDiagnosedPathBytes);
  }
  const std::string folder = process::ThreadFolder(kPid, kPid);
  if (const auto call = process::ReadSystemCall(folder))
    DROVER_PROMISE(process::AwaitedDescriptors(folder, *call).size() <= 256);
  // These go to kill(), where any other number means many processes.
  for (const pid_t child : process::ChildFinder().OfThread(kPid, kPid))
    DROVER_PROMISE(child > 0);

  process::Meter meter(gettid(), std::chrono::seconds(1));
  for (int sample = 0; sample < 3; ++sample) meter.Sample();
}

// The input is a table, with a path as its last line; and also a mount point.
void Mountinfo(std::string_view input) {
  const FakeKernel kernel(input);
  const process::MountTable table(input);
  const std::string path = "/" + Pieces(input).back();
  const std::string normal = std::filesystem::path(path).lexically_normal();
  if (const process::Mount* mount = table.FindByPath(path))
    DROVER_PROMISE(normal.starts_with(mount->point) &&
                   table.FindById(mount->id) != nullptr);
  table.FindFollowingLinks(path);

  const std::string point = "/" + std::string(input);
  const process::MountTable written(absl::StrCat(
      "7 1 0:9 / ",
      absl::StrReplaceAll(
          point,
          {{" ", "\\040"}, {"\t", "\\011"}, {"\n", "\\012"}, {"\\", "\\134"}}),
      " rw shared:1 - nfs4 host:/ rw\n"));
  const process::Mount* mount = written.FindById(7);
  DROVER_PROMISE(mount != nullptr && mount->point == point && mount->remote());
}

// The input is one datagram.
void NetlinkReplies(std::string_view input) {
  FakeKernel kernel("");
  kernel.Add("netlink", input);
  DROVER_PROMISE(process::UnixPeer(1) != 0);

  process::TcpTraffic traffic;
  const auto moved = [&] {
    kernel.Add("netlink", input);
    process::Activity activity;
    traffic.Measure({1}, activity);
    return activity.tcp_sent + activity.tcp_read > 0;
  };
  moved();
  // The same counts again are no progress.
  DROVER_PROMISE(!moved());
}

// The first three lines are the files of a quota, and the rest is a membership.
void CgroupFiles(std::string_view input) {
  namespace fs = std::filesystem;
  std::string root = fs::temp_directory_path() / "drover-fuzz-XXXXXX";
  DROVER_PROMISE(mkdtemp(root.data()) != nullptr);
  const absl::Cleanup remove = [&] { fs::remove_all(root); };
  for (const char* file :
       {"/cpu.max", "/cpu.cfs_quota_us", "/cpu.cfs_period_us"}) {
    const size_t end = std::min(input.find('\n'), input.size());
    std::ofstream(root + file) << input.substr(0, end);
    input.remove_prefix(std::min(end + 1, input.size()));
  }
  std::ofstream(root + "/cgroup") << input;
  DROVER_PROMISE(CgroupCpuQuota(root + "/cgroup", root).value_or(1) >= 1);
}

}  // namespace drover::fuzz
