#include "server/worker/slot_shares.h"

#include <algorithm>
#include <tuple>

namespace drover::worker {

void ShareSlots(int slots, std::span<Claim> claims) {
  if (claims.size() == 1) {
    claims.front().share = slots;
    return;
  }
  int left = slots;
  for (Claim& claim : claims) left -= claim.share = std::min(claim.fixed, left);
  for (; left > 0; --left) {
    Claim* poorest = nullptr;
    for (Claim& claim : claims) {
      if (!claim.backlog && claim.share >= claim.demand) continue;
      if (poorest == nullptr || std::tie(claim.share, claim.served) <
                                    std::tie(poorest->share, poorest->served)) {
        poorest = &claim;
      }
    }
    if (poorest == nullptr) break;
    ++poorest->share;
  }
  for (Claim& claim : claims) claim.share += left;
}

}  // namespace drover::worker
