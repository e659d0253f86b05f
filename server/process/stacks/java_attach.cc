#include "server/process/stacks/java_attach.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/system_call.h"
#include "server/process/stacks/thread_ids.h"

namespace drover::process {
namespace {

// A JVM's performance counters say whether it allows attaching, in the first
// digit of a string that follows this name.
bool AllowsAttaching(const std::string& folder,
                     const std::vector<Mapping>& mappings) {
  constexpr std::string_view kName = "sun.rt.jvmCapabilities";
  constexpr uint64_t kMaxCounterBytes = uint64_t{256} << 10;
  return std::ranges::any_of(mappings, [&](const Mapping& mapping) {
    if (mapping.path.find("/hsperfdata_") == std::string::npos) return false;
    const std::string counters =
        ReadMemory(folder, mapping.begin,
                   std::min(mapping.end - mapping.begin, kMaxCounterBytes));
    const size_t name = counters.find(kName);
    if (name == std::string::npos) return false;
    const size_t value = counters.find_first_not_of('\0', name + kName.size());
    return value != std::string::npos && counters[value] == '1';
  });
}

// Whether SIGQUIT would start the listener. It would kill a JVM that is still
// starting or was given -Xrs, and one that has had a listener before would
// print its threads.
bool IsReadyForSignal(pid_t pid) {
  const std::string folder = ProcessFolder(pid);
  const std::string status = ReadProcFile(folder + "/status");
  const uint64_t caught = ParseNumber(LabelledText(status, "SigCgt:"), 16);
  // The kernel keeps 15 bytes of a thread's name.
  std::set<std::string> names;
  for (const pid_t tid : ListNumbered(folder + "/task"))
    names.insert(ReadProcFile(ThreadFolder(pid, tid) + "/comm"));
  const bool catches_signal = (caught >> (SIGQUIT - 1) & 1) != 0;
  return catches_signal && names.contains("Signal Dispatch\n") &&
         !names.contains("Attach Listener\n");
}

bool IsSocketOfUser(const std::string& path, uid_t user) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
         status.st_uid == user;
}

}  // namespace

bool StartAttachListener(pid_t pid, uid_t user,
                         const std::vector<Mapping>& mappings) {
  const std::string folder = ProcessFolder(pid);
  // A signal sent through this cannot reach a later process with the same pid.
  const Descriptor process(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat owner = {};
  const std::optional<TaskStat> task = ReadStat(folder);
  // Leave alone a JVM that is another user's, or is stopped (state T or t).
  if (fstat(process.get(), &owner) != 0 || owner.st_uid != user || !task ||
      task->state == 'T' || task->state == 't') {
    return false;
  }
  const pid_t id = IdInOwnNamespace(folder);
  const std::string socket = absl::StrCat(folder, "/root/tmp/.java_pid", id);
  const std::string request = absl::StrCat(folder, "/root/tmp/.attach_pid", id);
  if (IsSocketOfUser(socket, user)) return true;
  if (!AllowsAttaching(folder, mappings)) return false;

  // Only the diagnosis that creates the file sends the signal, because a second
  // signal would make the JVM print its threads.
  const Descriptor created(
      open(request.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (created.valid() &&
      (fchown(created.get(), user, -1) != 0 || !IsReadyForSignal(pid) ||
       syscall(SYS_pidfd_send_signal, process.get(), SIGQUIT, nullptr, 0) !=
           0)) {
    unlink(request.c_str());
    return IsSocketOfUser(socket, user);
  }
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (!IsSocketOfUser(socket, user)) {
    // The file is then left, since the JVM may yet come to look for it.
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  unlink(request.c_str());
  return true;
}

}  // namespace drover::process
