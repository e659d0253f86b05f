#include "server/process/diagnose/owners.h"

#include <map>
#include <memory>
#include <string>

#include "client/base/mutex.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

using Clock = std::chrono::steady_clock;

// These bound the time of a search to about a second.
constexpr size_t kMaxDescriptorsOfProcess = 16'384;
constexpr size_t kMaxDescriptors = 262'144;

struct Search {
  Clock::time_point began = Clock::now();
  // Sockets and pipes take their inodes from one counter.
  std::multimap<uint64_t, OpenDescriptor> by_inode;
};

Search SearchAllProcesses() {
  Search search;
  size_t seen = 0;
  for (const pid_t pid : ListNumbered("/proc")) {
    if (seen >= kMaxDescriptors) break;
    const std::string folder = ProcessFolder(pid) + "/fd/";
    for (const int fd : ListNumbered(folder, kMaxDescriptorsOfProcess)) {
      ++seen;
      const std::string link = ReadLink(folder + std::to_string(fd));
      for (const char* kind : {"socket", "pipe"}) {
        if (const auto inode = LinkedInode(link, kind))
          search.by_inode.insert({*inode, {pid, fd}});
      }
    }
  }
  return search;
}

class LatestSearch {
 public:
  // The lock is not held during a search, because reading /proc can block.
  std::shared_ptr<const Search> Since(Clock::time_point not_before) {
    {
      const MutexLock lock(mutex_);
      if (search_ && search_->began >= not_before) return search_;
    }
    auto search = std::make_shared<const Search>(SearchAllProcesses());
    const MutexLock lock(mutex_);
    return search_ = search;
  }

 private:
  Mutex mutex_;
  std::shared_ptr<const Search> search_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace

std::vector<OpenDescriptor> FindOwners(uint64_t inode,
                                       Clock::time_point not_before) {
  // It is never destroyed, because a hung thread can outlive main.
  static auto* const kLatest = new LatestSearch;
  const std::shared_ptr<const Search> search = kLatest->Since(not_before);
  std::vector<OpenDescriptor> owners;
  const auto [first, last] = search->by_inode.equal_range(inode);
  for (auto entry = first; entry != last; ++entry)
    owners.push_back(entry->second);
  return owners;
}

}  // namespace drover::process
