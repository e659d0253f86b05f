#include "client/base/home.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string>

namespace drover {
namespace {

// `look_up` is getpwuid_r or getpwnam_r.
template <typename LookUp, typename User>
std::optional<std::string> FolderOfAccount(LookUp look_up, User user) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  look_up(user, &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return std::nullopt;
  return found->pw_dir;
}

}  // namespace

std::filesystem::path HomeFolder() {
  const char* const home = std::getenv("HOME");
  if (home != nullptr && *home != '\0') return home;
  return FolderOfAccount(getpwuid_r, geteuid()).value_or("/");
}

std::filesystem::path ExpandHome(const std::filesystem::path& path) {
  const std::string& text = path.native();
  if (!text.starts_with('~')) return path;
  const size_t slash = std::min(text.find('/'), text.size());
  const std::string user = text.substr(1, slash - 1);
  const std::optional<std::string> home =
      user.empty() ? HomeFolder().native()
                   : FolderOfAccount(getpwnam_r, user.c_str());
  return home ? *home + text.substr(slash) : text;
}

}  // namespace drover
