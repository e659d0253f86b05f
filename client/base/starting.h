// The message with which a server refuses calls until it has opened its store.
// The CLI looks for it to tell a server that is starting from one that is gone.
#pragma once

namespace drover::client {

inline constexpr char kServerIsStarting[] = "the server is starting";

}  // namespace drover::client
