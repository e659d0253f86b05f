#include "server/process/diagnose/owners.h"

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/shared_snapshot.h"

namespace drover::process {
namespace {

// These bound the time of a search to about a second.
constexpr size_t kMaxDescriptorsOfProcess = 16'384;
constexpr size_t kMaxSearchedDescriptors = 262'144;

using DescriptorIndex = std::multimap<uint64_t, OpenDescriptor>;

struct Search {
  // Sockets and pipes take their inodes from one counter.
  DescriptorIndex by_inode;
  DescriptorIndex by_hash_of_path;
};

Search SearchAllProcesses() {
  Search search;
  size_t seen = 0;
  for (const pid_t pid : ListNumbered("/proc")) {
    if (seen >= kMaxSearchedDescriptors) break;
    const std::string folder = ProcessFolder(pid) + "/fd/";
    for (const int fd : ListNumbered(folder, kMaxDescriptorsOfProcess)) {
      ++seen;
      const std::string link = ReadLink(folder + std::to_string(fd));
      if (link.starts_with('/')) {
        search.by_hash_of_path.insert(
            {std::hash<std::string>()(link), {pid, fd}});
      }
      for (const char* kind : {"socket", "pipe"}) {
        if (const auto inode = LinkedInode(link, kind))
          search.by_inode.insert({*inode, {pid, fd}});
      }
    }
  }
  return search;
}

std::shared_ptr<const Search> SearchSince(
    std::chrono::steady_clock::time_point not_before) {
  // It is never destroyed, because a hung thread can outlive main.
  static auto* const kLatest = new SharedSnapshot<Search>(SearchAllProcesses);
  return kLatest->Since(not_before);
}

std::vector<OpenDescriptor> DescriptorsAt(const DescriptorIndex& index,
                                          uint64_t key) {
  std::vector<OpenDescriptor> owners;
  const auto [first, last] = index.equal_range(key);
  for (auto entry = first; entry != last; ++entry)
    owners.push_back(entry->second);
  return owners;
}

}  // namespace

std::vector<OpenDescriptor> FindOwners(
    uint64_t inode, std::chrono::steady_clock::time_point not_before) {
  return DescriptorsAt(SearchSince(not_before)->by_inode, inode);
}

std::vector<OpenDescriptor> FindOwnersOfPath(
    const std::string& path, std::chrono::steady_clock::time_point not_before) {
  return DescriptorsAt(SearchSince(not_before)->by_hash_of_path,
                       std::hash<std::string>()(path));
}

}  // namespace drover::process
