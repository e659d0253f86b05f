#pragma once

namespace drover {

// Sends what gRPC and Protobuf would print to Drover's log instead. Where they
// use Abseil's logging, a program that has set that up already keeps it.
void RouteLibraryLogs();

}  // namespace drover
