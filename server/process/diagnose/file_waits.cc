// The part of ThreadInspection that explains waits on files and their locks.

#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <set>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/thread_inspection.h"

namespace drover::process {
namespace {

constexpr size_t kMaxConsideredFiles = 256;

std::string ShortPath(std::string path) {
  if (path.size() > kMaxDiagnosedPathBytes) {
    path.replace(kMaxDiagnosedPathBytes - 3, std::string::npos, "...");
  }
  return path;
}

// Returns " on an nfs4 mount" or " on a cifs mount". The article follows the
// way that the type is pronounced.
std::string OnMount(const std::string& type) {
  const bool vowel =
      type.find_first_of("aeioxn") == 0 || type.starts_with("smb");
  return (vowel ? " on an " : " on a ") + type + " mount";
}

}  // namespace

// Explains a call that takes a path, which is read from the thread's memory.
void ThreadInspection::ExplainPath() {
  const CallShape& shape = call_->shape;
  std::string path = Memory(call_->arguments[shape.path_argument], PATH_MAX);
  const size_t end = path.find('\0');
  const bool no_name = end == 0 || call_->arguments[shape.path_argument] == 0;
  const int fd = shape.fd_argument < 0 ? AT_FDCWD : Argument(shape.fd_argument);
  // With an empty or null path, the call acts on the descriptor itself.
  if (no_name && fd != AT_FDCWD) return ExplainOpenFile(fd);
  if (end == std::string::npos) return ExplainFile("", nullptr);
  path.resize(end);
  path = JoinPath(fd == AT_FDCWD ? ReadLink(folder_ + "/cwd") : Link(fd), path);
  const Mount* mount = Mounts().FindByPath(path);
  // The path looks local, but a symbolic link in it may lead to a remote mount.
  // A thread that is queued behind another's lookup there shows only state D.
  if ((WaitChannelShows(kWaitsOnStorage) || report().state == 'D') &&
      mount != nullptr && !mount->remote() &&
      ReadLink(folder_ + "/ns/mnt") == ReadLink("/proc/thread-self/ns/mnt")) {
    mount = Mounts().FindFollowingLinks(path);
  }
  ExplainFile(path, mount);
}

void ThreadInspection::ExplainOpenFile(int fd) {
  ExplainFile(Link(fd), MountOfDescriptor(fd));
}

void ThreadInspection::ExplainFile(const std::string& path,
                                   const Mount* mount) {
  RecordFile(path, mount);
  const bool remote = mount != nullptr && mount->remote();
  std::string phrase = DescribeCall(path.empty() ? "a file" : report().path);
  const bool fifo = WaitChannelShows(kWaitsOnFile);
  const bool on_storage =
      remote || report().state == 'D' || WaitChannelShows(kWaitsOnStorage);
  if (fifo || !on_storage) {
    if (fifo) phrase += ", a FIFO whose other end is not open";
    if (!path.empty()) found_.cause = {HangCause::Kind::kFile, report().path};
    return SetResult(kWaitsOnFile, phrase);
  }
  // If the thread waits for a file server but the mount does not look remote,
  // that mount is not to blame.
  if (WaitChannelShows(kWaitsOnStorage) && !remote) {
    absl::StrAppend(&phrase, " and ", known_wait_->phrase);
  } else if (mount != nullptr) {
    phrase += OnMount(report().file_system);
    found_.cause = {HangCause::Kind::kMount, report().mount_point};
  }
  SetResult(kWaitsOnStorage, phrase);
}

// A watch gives only an inode, so the file has a name only if it is open too.
bool ThreadInspection::ExplainWatchedFile(int fd) {
  const std::string watches = DescriptorInfo(folder_, fd);
  for (const int file : ListNumbered(folder_ + "/fd", kMaxConsideredFiles)) {
    const uint64_t inode =
        LabelledNumber(DescriptorInfo(folder_, file), "ino:");
    if (watches.find(absl::StrCat(" ino:", absl::Hex(inode), " ")) ==
        std::string::npos)
      continue;
    RecordFile(Link(file), MountOfDescriptor(file));
    found_.cause = {HangCause::Kind::kFile, report().path};
    SetResult(kWaitsForInput, "is waiting for " + report().path + " to change");
    return true;
  }
  return false;
}

// A close or a page fault names no file. The mount is then likely to be the one
// remote mount that the process uses, or the only one of the right type.
void ThreadInspection::GuessMount() {
  const std::string_view type =
      known_wait_ == nullptr ? "" : known_wait_->file_system;
  std::set<const Mount*> candidates;
  const auto consider = [&](const Mount* mount) {
    if (mount != nullptr && mount->remote() && mount->type.starts_with(type))
      candidates.insert(mount);
  };
  for (const int fd : ListNumbered(folder_ + "/fd", kMaxConsideredFiles))
    consider(MountOfDescriptor(fd));
  for (const char* link : {"/cwd", "/exe"})
    consider(Mounts().FindByPath(ReadLink(folder_ + link)));
  if (candidates.empty() && !type.empty()) {
    for (const Mount& mount : Mounts().all()) consider(&mount);
  }
  if (candidates.size() != 1) return;
  RecordFile(report().path, *candidates.begin());
  report().phrase += ", probably on the mount " + report().mount_point;
  found_.cause = {HangCause::Kind::kMount, report().mount_point};
  found_.unsure = true;
}

void ThreadInspection::ExplainLock() {
  if (call_) RecordFile(Link(Argument(0)), MountOfDescriptor(Argument(0)));
  const std::string path = call_ ? Link(Argument(0)) : "";
  WantedLock lock = {.path = path};
  // The recent list of locks may be from before the thread began to wait.
  for (const auto since : {context_.recently(), context_.just_now()}) {
    for (const WantedLock& wanted : FindWantedLocks(pid_, since)) {
      if (path.empty() ? wanted.blocked : wanted.path == path) lock = wanted;
    }
    if (lock.blocked && !lock.holders.empty()) break;
  }
  std::string phrase = "is waiting for " + RecordLock(lock);
  found_.depends_on_awaited = lock.blocked && !lock.holders.empty();
  if (lock.holders.empty() && WaitChannelShows(kWaitsOnStorage) &&
      !report().file_system.empty()) {
    phrase += OnMount(report().file_system);
    // An NFS server refuses a held lock at once, so this one is not answering.
    if (known_wait_->part == "rpc_") {
      found_.cause = {HangCause::Kind::kMount, report().mount_point};
      return SetResult(kWaitsOnStorage, phrase);
    }
  }
  SetResult(kWaitsOnFileLock, phrase);
}

InspectedThread ThreadInspection::ExplainAsPolling() {
  for (const WantedLock& lock : FindWantedLocks(pid_, context_.just_now())) {
    if (lock.blocked) break;
    RecordFile(lock.path, Mounts().FindByPath(lock.path));
    found_.unsure = true;
    SetResult(kPollsLock,
              "is sleeping, probably between tries for " + RecordLock(lock));
    break;
  }
  return found_;
}

std::string ThreadInspection::RecordLock(const WantedLock& lock) {
  std::string text = "a lock on a file";
  if (!lock.path.empty()) {
    text = "a lock on " + ShortPath(lock.path);
    found_.cause = {HangCause::Kind::kLock, ShortPath(lock.path)};
  }
  if (lock.holders.empty()) return text;
  for (const pid_t holder : lock.holders)
    found_.awaited.push_back({.pid = holder});
  report().lock_holder = lock.holders.front();
  return text + ", held by " + NameWithPid(report().lock_holder);
}

void ThreadInspection::RecordFile(const std::string& path, const Mount* mount) {
  report().path = ShortPath(path);
  if (mount == nullptr) return;
  report().mount_point = ShortPath(mount->point);
  report().file_system = ShortPath(mount->type);
}

const Mount* ThreadInspection::MountOfDescriptor(int fd) const {
  return Mounts().FindById(
      LabelledNumber(DescriptorInfo(folder_, fd), "mnt_id:"));
}

}  // namespace drover::process
