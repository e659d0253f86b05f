// The default paths by which a server and its clients find each other.
#pragma once

#include <filesystem>
#include <string_view>

namespace drover {

// Files in a server's data folder.
inline constexpr std::string_view kSocketFileName = "drover.sock";
inline constexpr std::string_view kTokenFileName = "token";

// Returns $DROVER_DATA_DIR, else $XDG_STATE_HOME/drover, else
// ~/.local/state/drover. An empty variable counts as unset, and so does a
// relative $XDG_STATE_HOME. The folder need not exist.
std::filesystem::path DefaultDataDir();

}  // namespace drover
