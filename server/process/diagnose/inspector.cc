#include "server/process/diagnose/inspector.h"

#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/command_line.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/shared_snapshot.h"
#include "server/process/diagnose/thread_inspection.h"

namespace drover::process {
namespace {

constexpr size_t kMaxIndexedDescriptors = 16'384;

// A job runs as this process's user, but without the capabilities that setcap
// gave this program. Those must not show it another user's process.
bool IsHiddenFromJobs(pid_t pid) {
  struct stat folder = {};
  return getauxval(AT_SECURE) != 0 && geteuid() != 0 &&
         (stat(ProcessFolder(pid).c_str(), &folder) != 0 ||
          folder.st_uid != geteuid());
}

// Returns the thread that would be resting between tries if the process were
// polling, or null.
const InspectedThread* FindRestingThread(const InspectedProcess& process) {
  const InspectedThread& lead = LeadThread(process);
  if (lead.wait_kind == WaitKind::kSleeping ||
      (lead.wait_kind == WaitKind::kWaitsOnCondition && lead.has_timeout)) {
    return &lead;
  }
  const auto found =
      std::ranges::find_if(process.threads, [](const InspectedThread& thread) {
        return thread.wait_kind == WaitKind::kSleeping ||
               (thread.wait_kind == WaitKind::kInEventLoop &&
                thread.has_timeout);
      });
  return found == process.threads.end() ? nullptr : &*found;
}

}  // namespace

std::optional<InspectedProcess> Inspector::Inspect(
    pid_t pid, const std::vector<pid_t>& tids) {
  const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
  if (!stat) return std::nullopt;
  InspectedProcess process = {.pid = pid,
                              .parent = stat->parent,
                              .name = stat->name,
                              .outside_job = !IsInJob(pid)};
  if (process.outside_job && IsHiddenFromJobs(pid)) return process;

  std::vector<ThreadInspection> inspections;
  for (const pid_t tid : tids) {
    ThreadInspection inspection(*this, pid, tid);
    if (inspection.ReadState()) inspections.push_back(std::move(inspection));
  }
  process.has_all_threads = inspections.size() == stat->threads;
  const bool memory_is_readable =
      std::ranges::none_of(inspections, &ThreadInspection::MayHoldMemoryLock);
  if (memory_is_readable) process.arguments = ReadArguments(pid);
  for (ThreadInspection& inspection : inspections)
    process.threads.push_back(inspection.Explain(memory_is_readable));

  if (process.threads.empty()) return process;
  if (const InspectedThread* resting = FindRestingThread(process)) {
    const auto index = resting - process.threads.data();
    process.threads[index] = inspections[index].ExplainAsPolling();
  }
  return process;
}

const MountTable& Inspector::Mounts(const std::string& folder) {
  const std::string key = ReadLink(folder + "/ns/mnt");
  if (!mounts_.contains(key))
    mounts_.emplace(key, ReadProcFile(folder + "/mountinfo"));
  return mounts_.at(key);
}

const PeerTable& Inspector::Peers(const std::string& folder, uint64_t inode) {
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

std::vector<OpenDescriptor> Inspector::OwnersInJob(const std::string& link) {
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

std::vector<OpenDescriptor> Inspector::Owners(const std::string& link) {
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

const InspectedThread& LeadThread(const InspectedProcess& process) {
  const InspectedThread& first = process.threads.front();
  if (first.wait_kind != WaitKind::kWaitsForChildOrThread ||
      first.awaited.empty()) {
    return first;
  }
  for (const InspectedThread& thread : process.threads) {
    if (thread.report.tid == first.awaited.front().tid) return thread;
  }
  return first;
}

uint64_t CountSleeps(pid_t pid, pid_t tid) {
  return LabelledNumber(ReadProcFile(ThreadFolder(pid, tid) + "/status"),
                        "voluntary_ctxt_switches:");
}

std::string NameWithPid(pid_t pid) {
  const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
  return absl::StrCat(stat ? stat->name : "a process", " (pid ", pid, ")");
}

}  // namespace drover::process
