// Says which of a server's or worker's files a confined job is kept from.
#pragma once

#include "server/config/settings.h"
#include "server/process/confine/rights.h"

namespace drover {

// This reads the configuration file, and looks at the environment.
process::ProtectedPaths ProtectedPathsOf(const Settings& settings);

// Overwrites the passwords in PostgreSQL URIs among this process's arguments,
// which every process on the machine can read.
void ErasePasswordsFromArguments(int argc, char** argv);

}  // namespace drover
