// The version is alone in this file so that a test can link a program with a
// later one.
#include "server/process/protocol.h"

namespace drover::process {

const uint32_t kProtocolVersion = 1;

}  // namespace drover::process
