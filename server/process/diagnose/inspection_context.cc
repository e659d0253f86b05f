#include "server/process/diagnose/inspection_context.h"

#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/shared_snapshot.h"

namespace drover::process {
namespace {

constexpr size_t kMaxIndexedDescriptors = 16'384;

}  // namespace

const MountTable& InspectionContext::Mounts(const std::string& folder) {
  const std::string key = ReadLink(folder + "/ns/mnt");
  if (!mounts_.contains(key))
    mounts_.emplace(key, ReadProcFile(folder + "/mountinfo"));
  return mounts_.at(key);
}

const PeerTable& InspectionContext::Peers(const std::string& folder,
                                          uint64_t inode) {
  // It is never destroyed, because a hung thread can outlive main.
  static auto* const kOwnNamespace = new SharedSnapshot<PeerTable>(
      [] { return PeerTable("/proc/thread-self"); });
  const std::string key = ReadLink(folder + "/ns/net");
  std::shared_ptr<const PeerTable>& table = peers_[key];
  if (key != ReadLink("/proc/thread-self/ns/net")) {
    if (table == nullptr) table = std::make_shared<const PeerTable>(folder);
    return *table;
  }
  if (table == nullptr) table = kOwnNamespace->Since(recently_);
  if (!table->Has(inode)) table = kOwnNamespace->Since(just_now_);
  return *table;
}

std::vector<OpenDescriptor> InspectionContext::OwnersInJob(
    const std::string& link) {
  if (!job_descriptors_) {
    job_descriptors_.emplace();
    for (const pid_t pid : job_) {
      const std::string folder = ProcessFolder(pid);
      const size_t room = kMaxIndexedDescriptors - job_descriptors_->size();
      for (const int fd : ListNumbered(folder + "/fd", room))
        job_descriptors_->insert({DescriptorLink(folder, fd), {pid, fd}});
    }
  }
  std::vector<OpenDescriptor> owners;
  const auto [first, last] = job_descriptors_->equal_range(link);
  for (auto entry = first; entry != last; ++entry)
    owners.push_back(entry->second);
  return owners;
}

std::vector<OpenDescriptor> InspectionContext::Owners(const std::string& link) {
  const auto search = [&link](std::chrono::steady_clock::time_point since) {
    for (const char* kind : {"socket", "pipe"}) {
      if (const auto inode = LinkedInode(link, kind))
        return FindOwners(*inode, since);
    }
    return FindOwnersOfPath(link, since);
  };
  std::vector<OpenDescriptor> anywhere = search(recently_);
  // It may have been opened since that search.
  if (anywhere.empty()) anywhere = search(just_now_);
  std::vector<OpenDescriptor> owners = OwnersInJob(link);
  for (const OpenDescriptor& owner : anywhere) {
    if (!IsInJob(owner.pid) && !IsHiddenFromJobs(owner.pid) &&
        DescriptorLink(ProcessFolder(owner.pid), owner.fd) == link) {
      owners.push_back(owner);
    }
  }
  return owners;
}

bool IsHiddenFromJobs(pid_t pid) {
  struct stat folder = {};
  const bool privileged_by_setcap = getauxval(AT_SECURE) != 0 && geteuid() != 0;
  return privileged_by_setcap &&
         (stat(ProcessFolder(pid).c_str(), &folder) != 0 ||
          folder.st_uid != geteuid());
}

}  // namespace drover::process
