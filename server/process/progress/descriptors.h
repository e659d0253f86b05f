// Sorts a process's descriptors by what they lead to, without touching a file.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace drover::process {

class Descriptors {
 public:
  enum class Kind {
    kOther,
    kFile,
    // Its only use is to wake the process's own threads: an eventfd, a timerfd,
    // or a pipe or socket pair of which the process has both ends.
    kWake,
    kPipe,  // Also a terminal.
    kTcp,
    kUdp,
    kUnix,
    kGpu,
  };

  struct Entry {
    Kind kind = Kind::kOther;
    // The kind that it has unless the process holds both of its ends.
    Kind plain_kind = Kind::kOther;
    std::string link;
    uint64_t inode = 0;  // Set for a pipe or a socket.
    // The inode of a Unix socket's other end, or 0.
    uint64_t peer = 0;
    // A file's position at the last call of MeasureAdvance, or -1.
    int64_t position = -1;
  };

  // Replaces the entries by those of `fds`. `folder` is the folder in /proc of
  // the process, or of one of its threads.
  void Read(const std::string& folder, const std::vector<int>& fds);

  // Returns how far the positions in the open files have moved forward since
  // the last call. Reading a file to its end moves them, and polling does not.
  int64_t MeasureAdvance(const std::string& folder);

  const std::map<int, Entry>& entries() const { return entries_; }
  Kind KindOf(int fd) const;
  bool Has(Kind kind) const;
  void AddTcpSockets(std::set<uint64_t>& inodes) const;

 private:
  void MarkOwnPairs();

  std::map<int, Entry> entries_;
};

}  // namespace drover::process
