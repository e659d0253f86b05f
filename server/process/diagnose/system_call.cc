#include "server/process/diagnose/system_call.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "client/base/descriptor.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

using enum CallShape::Kind;

constexpr size_t kMaxAwaited = 256;

// DROVER_CALL, below, takes the fields of a CallShape: name, kind, verb,
// fd_argument, path_argument and other_fd_argument.
struct KnownCall {
  int64_t number;
  CallShape shape;
};

// clang-format off
#define DROVER_CALL(name, ...) {SYS_##name, {#name, __VA_ARGS__}}
constexpr KnownCall kKnownCalls[] = {
    DROVER_CALL(openat, kFile, "opening", 0, 1),
    DROVER_CALL(openat2, kFile, "opening", 0, 1),
    DROVER_CALL(newfstatat, kFile, "looking up", 0, 1),
    DROVER_CALL(statx, kFile, "looking up", 0, 1),
    DROVER_CALL(faccessat, kFile, "looking up", 0, 1),
    DROVER_CALL(faccessat2, kFile, "looking up", 0, 1),
    DROVER_CALL(readlinkat, kFile, "looking up", 0, 1),
    DROVER_CALL(statfs, kFile, "looking up", -1, 0),
    DROVER_CALL(getxattr, kFile, "looking up", -1, 0),
    DROVER_CALL(lgetxattr, kFile, "looking up", -1, 0),
    DROVER_CALL(fstat, kFile, "looking up", 0),
    DROVER_CALL(fstatfs, kFile, "looking up", 0),
    DROVER_CALL(mkdirat, kFile, "creating", 0, 1),
    DROVER_CALL(linkat, kFile, "creating", 2, 3),
    DROVER_CALL(symlinkat, kFile, "creating", 1, 2),
    DROVER_CALL(unlinkat, kFile, "removing", 0, 1),
    DROVER_CALL(renameat, kFile, "renaming", 0, 1),
    DROVER_CALL(renameat2, kFile, "renaming", 0, 1),
    DROVER_CALL(fchmodat, kFile, "changing", 0, 1),
    DROVER_CALL(fchownat, kFile, "changing", 0, 1),
    DROVER_CALL(utimensat, kFile, "changing", 0, 1),
    DROVER_CALL(truncate, kFile, "changing", -1, 0),
    DROVER_CALL(ftruncate, kFile, "changing", 0),
    DROVER_CALL(fallocate, kFile, "changing", 0),
    DROVER_CALL(chdir, kFile, "entering the folder", -1, 0),
    DROVER_CALL(fchdir, kFile, "entering the folder", 0),
    DROVER_CALL(execve, kFile, "starting the program", -1, 0),
    DROVER_CALL(execveat, kFile, "starting the program", 0, 1),
    DROVER_CALL(mount, kFile, "mounting", -1, 1),
    DROVER_CALL(umount2, kFile, "unmounting", -1, 0),
    DROVER_CALL(getdents64, kFile, "listing", 0),
    DROVER_CALL(fsync, kFile, "syncing", 0),
    DROVER_CALL(fdatasync, kFile, "syncing", 0),
    DROVER_CALL(syncfs, kFile, "syncing", 0),
    DROVER_CALL(close, kFile, "closing"),  // Its descriptor is already gone.
    DROVER_CALL(ioctl, kFile, "controlling", 0),
    DROVER_CALL(mmap, kFile, "mapping", 4),
    DROVER_CALL(read, kFile, "reading", 0),
    DROVER_CALL(readv, kFile, "reading", 0),
    DROVER_CALL(pread64, kFile, "reading", 0),
    DROVER_CALL(preadv, kFile, "reading", 0),
    DROVER_CALL(preadv2, kFile, "reading", 0),
    DROVER_CALL(recvfrom, kFile, "reading", 0),
    DROVER_CALL(recvmsg, kFile, "reading", 0),
    DROVER_CALL(recvmmsg, kFile, "reading", 0),
    DROVER_CALL(accept, kFile, "accepting on", 0),
    DROVER_CALL(accept4, kFile, "accepting on", 0),
    DROVER_CALL(copy_file_range, kFile, "copying", 0, -1, 2),
    DROVER_CALL(splice, kFile, "copying", 0, -1, 2),
    DROVER_CALL(sendfile, kSend, "copying to", 0, -1, 1),
    DROVER_CALL(write, kSend, "writing to", 0),
    DROVER_CALL(writev, kSend, "writing to", 0),
    DROVER_CALL(pwrite64, kSend, "writing to", 0),
    DROVER_CALL(pwritev, kSend, "writing to", 0),
    DROVER_CALL(pwritev2, kSend, "writing to", 0),
    DROVER_CALL(sendto, kSend, "writing to", 0),
    DROVER_CALL(sendmsg, kSend, "writing to", 0),
    DROVER_CALL(sendmmsg, kSend, "writing to", 0),
    DROVER_CALL(connect, kConnect, "connecting to", 0),
    DROVER_CALL(flock, kLock, "locking", 0),
    DROVER_CALL(fcntl, kLock, "locking", 0),  // No other use of it waits.
    DROVER_CALL(ppoll, kPoll),
    DROVER_CALL(pselect6, kSelect),
    DROVER_CALL(epoll_pwait, kEpoll),
    DROVER_CALL(epoll_pwait2, kEpoll),
    DROVER_CALL(futex, kFutex),
    DROVER_CALL(nanosleep, kSleep),
    DROVER_CALL(clock_nanosleep, kSleep),
    DROVER_CALL(wait4, kChild),
    DROVER_CALL(waitid, kChild),
    DROVER_CALL(clone, kChild),  // It waits only when used as vfork.
    DROVER_CALL(clone3, kChild),
    DROVER_CALL(rt_sigsuspend, kSignal),
    DROVER_CALL(rt_sigtimedwait, kSignal),
    DROVER_CALL(restart_syscall, kUnknown),
    DROVER_CALL(exit_group, kUnknown),
    DROVER_CALL(sync, kUnknown),
    DROVER_CALL(io_uring_enter, kUnknown),
    DROVER_CALL(io_getevents, kUnknown),
    DROVER_CALL(semtimedop, kUnknown),
    DROVER_CALL(msgrcv, kUnknown),
#if defined(__x86_64__)  // arm64 has only the newer forms of these.
    DROVER_CALL(open, kFile, "opening", -1, 0),
    DROVER_CALL(creat, kFile, "creating", -1, 0),
    DROVER_CALL(stat, kFile, "looking up", -1, 0),
    DROVER_CALL(lstat, kFile, "looking up", -1, 0),
    DROVER_CALL(access, kFile, "looking up", -1, 0),
    DROVER_CALL(readlink, kFile, "looking up", -1, 0),
    DROVER_CALL(mkdir, kFile, "creating", -1, 0),
    DROVER_CALL(rmdir, kFile, "removing", -1, 0),
    DROVER_CALL(unlink, kFile, "removing", -1, 0),
    DROVER_CALL(rename, kFile, "renaming", -1, 0),
    DROVER_CALL(chmod, kFile, "changing", -1, 0),
    DROVER_CALL(poll, kPoll),
    DROVER_CALL(select, kSelect),
    DROVER_CALL(epoll_wait, kEpoll),
    DROVER_CALL(vfork, kChild),
    DROVER_CALL(pause, kSignal),
#endif
};
#undef DROVER_CALL
// clang-format on

std::vector<int> PollDescriptors(const std::string& folder,
                                 const SystemCall& call) {
  const size_t count = std::min<size_t>(call.arguments[1], kMaxAwaited);
  const std::string bytes =
      ReadMemory(folder, call.arguments[0], count * sizeof(pollfd));
  std::vector<int> fds;
  for (size_t at = 0; at + sizeof(pollfd) <= bytes.size();
       at += sizeof(pollfd)) {
    pollfd entry = {};
    std::memcpy(&entry, &bytes[at], sizeof entry);
    if (entry.fd >= 0) fds.push_back(entry.fd);
  }
  return fds;
}

std::vector<int> SelectDescriptors(const std::string& folder,
                                   const SystemCall& call) {
  const size_t count = std::min<size_t>(call.arguments[0], FD_SETSIZE);
  std::vector<int> fds;
  for (const uint64_t set : {call.arguments[1], call.arguments[2]}) {
    const std::string bits = ReadMemory(folder, set, (count + 7) / 8);
    for (size_t fd = 0; fd < std::min(count, bits.size() * 8); ++fd) {
      if ((bits[fd / 8] >> (fd % 8) & 1) != 0)
        fds.push_back(static_cast<int>(fd));
    }
  }
  return fds;
}

std::vector<int> EpollDescriptors(const std::string& folder, int epoll_fd) {
  const std::string info =
      ReadProcFile(folder + "/fdinfo/" + std::to_string(epoll_fd));
  std::vector<int> fds;
  for (const std::string_view line : Split(info, "\n")) {
    if (line.starts_with("tfd:")) {
      fds.push_back(static_cast<int>(LabelledNumber(line, "tfd:")));
    }
  }
  return fds;
}

}  // namespace

std::optional<SystemCall> ReadSystemCall(const std::string& folder) {
  const std::string text = ReadProcFile(folder + "/syscall");
  const std::vector<std::string_view> fields = Split(text);
  SystemCall call;
  // The file holds "-1" outside a call, or else the number and the arguments.
  // The two registers come last.
  if (fields.size() < 3) return std::nullopt;
  call.stack_pointer = ParseNumber(fields[fields.size() - 2], 16);
  call.program_counter = ParseNumber(fields.back(), 16);
  if (text.starts_with('-')) return call;
  if (fields.size() <= call.arguments.size()) return std::nullopt;
  call.number = static_cast<int64_t>(ParseNumber(fields[0]));
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    call.arguments[i] = ParseNumber(fields[i + 1], 16);
  }
  const auto* known =
      std::ranges::find(kKnownCalls, call.number, &KnownCall::number);
  if (known != std::end(kKnownCalls)) call.shape = known->shape;
  return call;
}

std::vector<int> AwaitedDescriptors(const std::string& folder,
                                    const SystemCall& call) {
  const CallShape& shape = call.shape;
  std::vector<int> fds;
  if (shape.kind == kPoll) {
    fds = PollDescriptors(folder, call);
  } else if (shape.kind == kSelect) {
    fds = SelectDescriptors(folder, call);
  } else if (shape.kind == kEpoll) {
    fds = EpollDescriptors(folder, static_cast<int>(call.arguments[0]));
  } else if (shape.fd_argument >= 0 && shape.path_argument < 0) {
    fds = {static_cast<int>(call.arguments[shape.fd_argument])};
  }
  fds.resize(std::min(fds.size(), kMaxAwaited));
  return fds;
}

bool PollHasTimeout(const SystemCall& call) {
  const CallShape& shape = call.shape;
  // The timeout is the third argument of poll, the fourth of epoll_wait and the
  // fifth of select.
  const uint64_t timeout = call.arguments[shape.kind == kPoll    ? 2
                                          : shape.kind == kEpoll ? 3
                                                                 : 4];
  // The older calls take milliseconds, and the others a pointer.
  const bool milliseconds = shape.name == "poll" ||
                            shape.name == "epoll_wait" ||
                            shape.name == "epoll_pwait";
  return milliseconds ? static_cast<int>(timeout) >= 0 : timeout != 0;
}

std::string ReadMemory(const std::string& folder, uint64_t address,
                       size_t size) {
  constexpr uint64_t kPresent = uint64_t{1} << 63;
  constexpr uint64_t kSwapped = uint64_t{1} << 62;
  address &= (uint64_t{1} << 56) - 1;  // arm64 keeps tags in the top byte.
  const Descriptor pages(
      open((folder + "/pagemap").c_str(), O_RDONLY | O_CLOEXEC));
  const Descriptor memory(
      open((folder + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  const uint64_t page_size = getpagesize();
  std::string bytes(size, '\0');
  size_t done = 0;
  while (done < size) {
    const uint64_t at = address + done;
    uint64_t page = 0;
    if (pread(pages.get(), &page, sizeof page,
              static_cast<off_t>(at / page_size * sizeof page)) <= 0 ||
        (page & (kPresent | kSwapped)) == 0) {
      break;
    }
    const ssize_t got = pread(memory.get(), &bytes[done],
                              std::min(size - done, page_size - at % page_size),
                              static_cast<off_t>(at));
    if (got <= 0) break;
    done += got;
  }
  bytes.resize(done);
  return bytes;
}

}  // namespace drover::process
