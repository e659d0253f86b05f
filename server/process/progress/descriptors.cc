#include "server/process/progress/descriptors.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/socket_diag.h"
#include "server/process/progress/counters.h"

namespace drover::process {
namespace {

using DescriptorKind = Descriptors::Kind;

DescriptorKind KindOfSocket(const std::string& path) {
  std::array<char, 32> name = {};
  getxattr(path.c_str(), "system.sockprotoname", name.data(), name.size() - 1);
  const std::string_view protocol = name.data();
  if (protocol.starts_with("UDP")) return DescriptorKind::kUdp;
  if (protocol.starts_with("UNIX")) return DescriptorKind::kUnix;
  return protocol == "NETLINK" ? DescriptorKind::kOther : DescriptorKind::kTcp;
}

Descriptors::Entry NewEntry(const std::string& path, const std::string& link) {
  Descriptors::Entry entry{.link = link};
  if (const auto socket = LinkedInode(link, "socket")) {
    entry.kind = KindOfSocket(path);
    entry.inode = *socket;
  } else if (const auto pipe = LinkedInode(link, "pipe")) {
    entry.kind = DescriptorKind::kPipe;
    entry.inode = *pipe;
  } else if (link == "anon_inode:[eventfd]" || link == "anon_inode:[timerfd]") {
    entry.kind = DescriptorKind::kWake;
  } else if (link.starts_with("/dev/nvidia")) {
    entry.kind = DescriptorKind::kGpu;
  } else if (link.starts_with("/dev/pts/") || link.starts_with("/dev/tty")) {
    entry.kind = DescriptorKind::kPipe;
  } else if (link.starts_with('/') && !link.starts_with("/proc/") &&
             !link.starts_with("/sys/")) {
    entry.kind = DescriptorKind::kFile;
  }
  return entry;
}

}  // namespace

void Descriptors::Read(const std::string& folder, const std::vector<int>& fds) {
  std::map<int, Entry> before = std::exchange(entries_, {});
  for (const int fd : fds) {
    const std::string path = absl::StrCat(folder, "/fd/", fd);
    const std::string link = ReadLink(path);
    Entry& entry = entries_[fd] = std::move(before[fd]);
    if (entry.link != link) {
      entry = NewEntry(path, link);
      entry.plain_kind = entry.kind;
    }
    // Around a fork, a process holds both ends of a pipe for only a moment.
    entry.kind = entry.plain_kind;
    if (entry.kind == Kind::kUnix && entry.peer == 0)
      entry.peer = UnixPeer(entry.inode).value_or(0);
  }
  MarkOwnPairs();
}

// Marks as kWake the pipes and socket pairs of which the process has both ends.
void Descriptors::MarkOwnPairs() {
  // The standard streams may be copies of each other, so they are not counted.
  std::map<uint64_t, int> ends;
  for (const auto& [fd, entry] : entries_) {
    if (fd > STDERR_FILENO && entry.inode != 0) ++ends[entry.inode];
  }
  for (auto& [fd, entry] : entries_) {
    const bool own_pipe = entry.kind == Kind::kPipe &&
                          ends.contains(entry.inode) && ends[entry.inode] > 1;
    if (own_pipe || ends.contains(entry.peer)) entry.kind = Kind::kWake;
  }
}

int64_t Descriptors::MeasureAdvance(const std::string& folder) {
  constexpr int kMaxFiles = 64;
  // A longer step is a seek, and this keeps sums from overflowing.
  constexpr int64_t kLongestStep = int64_t{1} << 40;
  int64_t advance = 0;
  int files = 0;
  for (auto& [fd, entry] : entries_) {
    if (entry.kind != Kind::kFile || ++files > kMaxFiles) continue;
    const int64_t position = LabelledCounter(
        ReadProcFile(absl::StrCat(folder, "/fdinfo/", fd)), "pos:");
    // Only the furthest position is kept, so reading a file again is no
    // advance.
    if (entry.position >= 0)
      advance +=
          std::clamp<int64_t>(position - entry.position, 0, kLongestStep);
    entry.position = std::max(entry.position, position);
  }
  return advance;
}

Descriptors::Kind Descriptors::KindOf(int fd) const {
  const auto entry = entries_.find(fd);
  return entry == entries_.end() ? Kind::kOther : entry->second.kind;
}

bool Descriptors::Has(Kind kind) const {
  return std::ranges::any_of(entries_, [kind](const auto& entry) {
    return entry.second.kind == kind;
  });
}

void Descriptors::AddTcpSockets(std::set<uint64_t>& inodes) const {
  for (const auto& [fd, entry] : entries_) {
    if (entry.kind == Kind::kTcp) inodes.insert(entry.inode);
  }
}

}  // namespace drover::process
