// Redirects the log messages of gRPC and Protobuf.
#pragma once

namespace drover {

// Sends what gRPC and Protobuf would print to Drover's log. Newer versions log
// through Abseil; if the program has already set up Abseil's logging, it is
// left as it is.
void RouteLibraryLogs();

}  // namespace drover
