// Chooses the server for a client that names none.
#pragma once

#include <string>

#include "drover/credentials.h"

namespace drover::client {

// Returns $DROVER_SERVER, or else the socket in the default data folder. Inside
// a job, the server that runs the job comes before that socket.
std::string DefaultAddress(const Credentials& credentials);

}  // namespace drover::client
