// Sends what gRPC and Protobuf would print to Drover's log.
#pragma once

namespace drover {

// Newer versions log through Abseil. If the program has already set up Abseil's
// logging, it is left as it is.
void RouteLibraryLogs();

}  // namespace drover
