// Stands in for /proc and netlink, by way of the linker's --wrap.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace drover::fuzz {

// While a FakeKernel exists, this program's calls of open, readlink, socket,
// send and recv are answered from a script. There may be only one, used by one
// thread.
class FakeKernel {
 public:
  // `script` is a series of entries, each a line "@@NAME" followed by its
  // bytes. NAME is the last part of a path, with ">" in front for a link, or
  // "netlink". Entries with the same name are returned one after another, and
  // the last entry of a file or link is repeated.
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
