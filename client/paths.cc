#include "drover/paths.h"

#include "client/base/home.h"
#include "client/connection/environment.h"

namespace drover {

std::filesystem::path DefaultDataDir() {
  if (auto dir = GetEnv("DROVER_DATA_DIR"); !dir.empty())
    return ExpandHome(dir);
  const std::filesystem::path state = GetEnv("XDG_STATE_HOME");
  if (state.is_absolute()) return state / "drover";
  return HomeFolder() / ".local/state/drover";
}

}  // namespace drover
