// Stands in for /proc and netlink, by way of the linker's --wrap.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace drover::fuzz {

// While one exists, this program's own calls of open, readlink, socket, send
// and recv reach nothing real. One at a time, for one thread.
class FakeKernel {
 public:
  // `script` is a run of "@@NAME\nBYTES". NAME is the last part of a path, or
  // "netlink"; for a link it is preceded by ">". Those of one name are given in
  // turn, and the last of a file or link for ever.
  explicit FakeKernel(std::string_view script);
  ~FakeKernel();
  FakeKernel(const FakeKernel&) = delete;
  FakeKernel& operator=(const FakeKernel&) = delete;

  void Add(const std::string& name, std::string_view bytes);
  std::optional<std::string> Take(const std::string& name);

 private:
  std::map<std::string, std::deque<std::string>> answers_;
};

}  // namespace drover::fuzz
