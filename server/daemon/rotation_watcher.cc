#include "server/daemon/rotation_watcher.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <stop_token>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "client/base/descriptor.h"
#include "server/log/log.h"
#include "server/process/launch/rights_check.h"

namespace drover {
namespace {

constexpr int kLookPeriodMilliseconds = 1000;

// A file's inode, and when that last changed, since inodes are reused.
using FileVersion = std::tuple<ino_t, time_t, long>;

// Watches the files that are now at these paths, and returns their versions. A
// file that is replaced loses a link, which is a change of its attributes.
std::vector<FileVersion> WatchVersions(const Descriptor& inotify,
                                       const std::vector<std::string>& files) {
  std::vector<FileVersion> versions;
  for (const std::string& file : files) {
    constexpr uint32_t kEvents = IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF;
    inotify_add_watch(inotify.get(), file.c_str(), kEvents);
    inotify_add_watch(inotify.get(), file.c_str(), kEvents | IN_DONT_FOLLOW);
    struct stat status = {};
    stat(file.c_str(), &status);
    versions.emplace_back(status.st_ino, status.st_ctim.tv_sec,
                          status.st_ctim.tv_nsec);
  }
  return versions;
}

void HideAgain(const std::weak_ptr<process::Launcher>& weak_launcher,
               const process::ProtectedPaths& paths) {
  const std::shared_ptr<process::Launcher> launcher = weak_launcher.lock();
  if (launcher == nullptr) return;
  const absl::Status status = process::RunWithoutProgram(
      *launcher,
      {.purpose = process::Rights::Purpose::kHideAgain, .paths = paths});
  if (status.ok()) return;
  Log(LogLevel::kError, "cannot hide a replaced file from running jobs",
      {{"why", std::string(status.message())}});
}

void WatchForRotation(const std::stop_token& stop,
                      const std::weak_ptr<process::Launcher>& launcher,
                      const process::ProtectedPaths& paths) {
  std::vector<std::string> files = paths.hidden_files;
  files.insert(files.end(), paths.read_only_files.begin(),
               paths.read_only_files.end());
  const Descriptor inotify(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  const Descriptor stopped(eventfd(0, EFD_CLOEXEC));
  const std::stop_callback wake(stop, [&] { eventfd_write(stopped.get(), 1); });
  std::vector<FileVersion> known;
  while (!stop.stop_requested()) {
    std::vector<FileVersion> versions = WatchVersions(inotify, files);
    if (versions != known) HideAgain(launcher, paths);
    known = std::move(versions);
    std::array<pollfd, 2> events = {pollfd{inotify.get(), POLLIN},
                                    pollfd{stopped.get(), POLLIN}};
    poll(events.data(), events.size(), kLookPeriodMilliseconds);
    std::array<char, 4096> ignored;
    std::ignore = read(inotify.get(), ignored.data(), ignored.size());
  }
}

}  // namespace

RotationWatcher::RotationWatcher(
    const std::shared_ptr<process::Launcher>& launcher,
    const process::ProtectedPaths& paths)
    : pool_({.tick = std::chrono::minutes(1), .name = "rotation"}) {
  pool_.Submit(
      [launcher = std::weak_ptr(launcher), paths](pool::Context& context) {
        WatchForRotation(context.stop_token(), launcher, paths);
      });
}

}  // namespace drover
