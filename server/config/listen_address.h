// The type of the settings that say where the server listens.
#pragma once

#include "client/base/host_port.h"

namespace drover {

using ListenAddress = HostPort;

}  // namespace drover
