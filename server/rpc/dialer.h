// The gRPC client with which a worker connects to a master in another process.
#pragma once

#include <memory>

#include "client/connection/address.h"
#include "drover/credentials.h"
#include "server/channel/channel.h"

namespace drover {

// Returns an endpoint for the master at `address`. Each Open starts with the
// next of the addresses that the host name resolves to, and reads the
// credentials' files again, so the master may move and secrets may change. The
// endpoint's destructor waits up to a second for its last channel to end.
std::shared_ptr<Endpoint> MakeDialer(client::Address address,
                                     Credentials credentials);

}  // namespace drover
