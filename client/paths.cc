#include "drover/paths.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace drover {
namespace {

std::filesystem::path FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The root, for a user who has neither $HOME nor an account entry.
std::filesystem::path Home() {
  if (auto home = FromEnvironment("HOME"); !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "/" : found->pw_dir;
}

}  // namespace

std::filesystem::path DefaultDataDir() {
  if (auto dir = FromEnvironment("DROVER_DATA_DIR"); !dir.empty()) return dir;
  if (auto state = FromEnvironment("XDG_STATE_HOME"); state.is_absolute()) {
    return state / "drover";
  }
  return Home() / ".local/state/drover";
}

}  // namespace drover
