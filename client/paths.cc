#include "drover/paths.h"

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "client/connection/environment.h"

namespace drover {
namespace {

// The root, for a user who has neither $HOME nor an account entry.
std::filesystem::path Home() {
  if (auto home = Variable("HOME"); !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "/" : found->pw_dir;
}

}  // namespace

std::filesystem::path DefaultDataDir() {
  if (auto dir = Variable("DROVER_DATA_DIR"); !dir.empty()) return dir;
  if (const std::filesystem::path state = Variable("XDG_STATE_HOME");
      state.is_absolute()) {
    return state / "drover";
  }
  return Home() / ".local/state/drover";
}

}  // namespace drover
