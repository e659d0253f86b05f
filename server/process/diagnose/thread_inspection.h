// The inspection of one thread, which only Inspector uses. Its methods are in
// three files, by what the thread waits on: thread_inspection.cc for other
// threads and children, file_waits.cc for files and their locks, and
// descriptor_waits.cc for sockets and pipes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/process/diagnose/file_locks.h"
#include "server/process/diagnose/inspection_context.h"
#include "server/process/diagnose/system_call.h"
#include "server/process/diagnose/thread_report.h"

namespace drover::process {

// The meaning of a wait channel, which is the kernel function that a thread
// sleeps in (/proc/PID/wchan). The names vary between kernels, so each is
// matched by a part of its name.
struct KnownWait {
  std::string_view part;
  WaitKind wait_kind;
  const char* phrase;
  // For a wait on a file server, how the type of its mounts begins.
  const char* file_system = "";
};

// Each private Explain method handles one kind of wait, and ends by calling
// SetResult.
class ThreadInspection {
 public:
  ThreadInspection(InspectionContext& context, pid_t pid, pid_t tid);

  // Reads the thread's state, system call and wait channel. Returns false if
  // the thread has gone.
  bool ReadState();

  // Whether the thread may be hung with its process's memory map locked, as in
  // mmap on a dead mount. Reading that memory would then hang too.
  bool MayHoldMemoryLock() const;

  InspectedThread Explain(bool memory_is_readable);

  // Explains a sleeping thread anew as one that polls for a lock, if its
  // process has a file open that another process has locked.
  InspectedThread ExplainAsPolling();

 private:
  using enum WaitKind;

  void ExplainCall();
  void ExplainWithoutCall();
  void ExplainFutex();
  void ExplainChildWait();
  // Makes the thread wait for its process's children, if there are any.
  bool AwaitChildren();

  void ExplainPath();
  void ExplainOpenFile(int fd);
  void ExplainFile(const std::string& path, const Mount* mount);
  // Returns false if the inotify descriptor `fd` watches no open file.
  bool ExplainWatchedFile(int fd);
  void ExplainLock();
  void GuessMount();
  void RecordFile(const std::string& path, const Mount* mount);
  // Returns "a lock on /x, held by backup (pid 77)".
  std::string RecordLock(const WantedLock& lock);
  const Mount* MountOfDescriptor(int fd) const;

  void ExplainDescriptor();
  void ExplainConnect();
  void ExplainPoll();
  void ExplainPollWithoutPeer(const std::vector<int>& fds);
  // `blocking` says that the thread waits on this socket alone, not in a poll.
  void ExplainPeer(Peer peer, bool blocking);
  void ExplainPipe(int fd, bool writing);
  // Returns the processes that can write to the pipe or socket pair `fd`, or
  // read from it if `writing` is set.
  std::vector<pid_t> OtherEnds(int fd, bool writing, bool only_in_job) const;
  std::optional<Peer> FindPeer(int fd) const;

  void SetResult(WaitKind wait_kind, std::string phrase);
  std::string DescribeCall(const std::string& object) const;
  // Whether the wait channel shows a wait of this kind.
  bool WaitChannelShows(WaitKind wait_kind) const;
  // These return an argument of the system call, bytes of the thread's memory
  // (or "" if reading it could hang), and a descriptor's link in /proc.
  int Argument(int index) const;
  std::string Memory(uint64_t address, size_t size) const;
  std::string Link(int fd) const;
  const MountTable& Mounts() const { return context_.Mounts(folder_); }
  ThreadReport& report() { return found_.report; }

  InspectionContext& context_;
  pid_t pid_;
  std::string folder_;
  bool memory_is_readable_ = false;
  std::optional<SystemCall> call_;
  const KnownWait* known_wait_ = nullptr;
  InspectedThread found_;
};

}  // namespace drover::process
