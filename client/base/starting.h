// What a server answers until it has opened its store.
#pragma once

namespace drover::client {

inline constexpr char kServerIsStarting[] = "the server is starting";

}  // namespace drover::client
