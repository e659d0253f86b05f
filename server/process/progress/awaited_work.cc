#include "server/process/progress/awaited_work.h"

#include <algorithm>
#include <cstdint>

#include "server/process/diagnose/file_locks.h"
#include "server/process/diagnose/owners.h"
#include "server/process/progress/traffic.h"

namespace drover::process {
namespace {

constexpr size_t kMaxOutsiders = 8;
// How many of a job's sockets, and of its processes, a search looks at.
constexpr size_t kMaxSearched = 32;
// A search is costly, so there are only this many in a window.
constexpr int kSearchesPerWindow = 4;
// A server also answers others, so it must do this many times a job's work.
constexpr int kServerStrictness = 10;
// A server that reads less than this between two samples may only be taking the
// job's keep-alive messages.
constexpr int64_t kLeastRead = 1024;

}  // namespace

// A server's children serve other clients, but a lock's holder is often a
// script whose children do its work.
AwaitedWork::Outsider::Outsider(pid_t pid, Role role,
                                std::chrono::nanoseconds window)
    : role(role),
      sampler(pid, role == Role::kLockHolder
                       ? TreeSampler::Scope::kRootAndDescendants
                       : TreeSampler::Scope::kRootAlone),
      rule(window, role == Role::kLockHolder ? 1 : kServerStrictness) {
  sampler.Sample();
}

bool AwaitedWork::Outsider::MadeProgress() {
  Activity activity = sampler.Sample();
  if (role == Role::kServerYetToRead) {
    // It counts only while one of its threads is computing flat out.
    return std::ranges::any_of(
        activity.threads, [&](const ThreadActivity& thread) {
          return thread.never_slept || thread.cpu > activity.elapsed / 2;
        });
  }
  // Servers often belong to other users. Only work that is seen counts here.
  activity.hidden = false;
  return rule.Add(activity);
}

bool AwaitedWork::Sample(const Waits& waits) {
  bool worked = ServersRead();
  for (auto& [pid, outsider] : outsiders_) worked |= outsider.MadeProgress();
  const Clock::time_point now = Clock::now();
  if (!searched_at_ || now - *searched_at_ >= window_ / kSearchesPerWindow) {
    searched_at_ = now;
    Search(waits);
  }
  return worked;
}

bool AwaitedWork::ServersRead() {
  bool has_read = false;
  for (TcpSocket& socket : servers_sockets_) {
    const TcpSocket now = Reread(socket).value_or(socket);
    has_read |= BytesGained(socket.bytes_read, now.bytes_read) > kLeastRead;
    socket = now;
  }
  return has_read;
}

void AwaitedWork::Search(const Waits& waits) {
  std::map<uint64_t, Role> servers_ends;
  for (const uint64_t inode : waits.unix_peers)
    servers_ends[inode] = Role::kServer;
  servers_sockets_.clear();
  for (const TcpSocket& socket : waits.tcp_sockets) {
    // The kernel's times are coarse, so a tie may be a request after an answer.
    const bool answered =
        socket.has_received && socket.since_received < socket.since_sent;
    if (answered || servers_sockets_.size() == kMaxSearched) continue;
    const std::optional<TcpSocket> server = LocalPeer(socket);
    if (!server) continue;
    servers_sockets_.push_back(*server);
    const bool has_read =
        server->bytes_read > 0 && server->bytes_read >= socket.bytes_sent;
    servers_ends[server->inode] =
        has_read ? Role::kServer : Role::kServerYetToRead;
  }
  // A connection that has not been accepted has no inode.
  servers_ends.erase(0);

  std::map<pid_t, Role> found;
  const auto add = [&](pid_t pid, Role role) {
    if (found.size() < kMaxOutsiders &&
        std::ranges::count(waits.processes, pid) == 0)
      found[pid] = role;
  };
  const Clock::time_point recently =
      Clock::now() - window_ / kSearchesPerWindow;
  for (const auto& [inode, role] : servers_ends) {
    for (const OpenDescriptor& owner : FindOwners(inode, recently))
      add(owner.pid, role);
  }
  for (size_t i = 0; i < std::min(waits.processes.size(), kMaxSearched); ++i) {
    for (const pid_t holder : FindHoldersOfLocks(waits.processes[i]))
      add(holder, Role::kLockHolder);
  }

  std::erase_if(outsiders_, [&](const auto& entry) {
    return !found.contains(entry.first) ||
           found[entry.first] != entry.second.role;
  });
  for (const auto& [pid, role] : found)
    outsiders_.try_emplace(pid, pid, role, window_);
}

}  // namespace drover::process
