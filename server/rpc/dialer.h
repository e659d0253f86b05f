// A worker's end of its channel to a master in another process.
#pragma once

#include <memory>

#include "client/connection/address.h"
#include "drover/credentials.h"
#include "server/channel/channel.h"

namespace drover {

// Each Open begins with another of the name's addresses, and reads the
// credentials' files anew, so a master may move and secrets may change.
// Destroying it waits a second at most.
std::shared_ptr<Endpoint> MakeDialer(client::Address address,
                                     Credentials credentials);

}  // namespace drover
