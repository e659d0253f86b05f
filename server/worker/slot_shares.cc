#include "server/worker/slot_shares.h"

#include <algorithm>
#include <tuple>

namespace drover::worker {

void ShareSlots(int slots, std::span<SlotDemand> demands) {
  if (demands.size() == 1) {
    demands.front().share = slots;
    return;
  }
  int left = slots;
  for (SlotDemand& wanted : demands) {
    wanted.share = std::min(wanted.fixed, left);
    left -= wanted.share;
  }
  for (; left > 0; --left) {
    SlotDemand* neediest = nullptr;
    for (SlotDemand& wanted : demands) {
      if (!wanted.backlog && wanted.share >= wanted.demand) continue;
      if (neediest == nullptr ||
          std::tie(wanted.share, wanted.last_served) <
              std::tie(neediest->share, neediest->last_served)) {
        neediest = &wanted;
      }
    }
    if (neediest == nullptr) break;
    ++neediest->share;
  }
  for (SlotDemand& wanted : demands) wanted.share += left;
}

}  // namespace drover::worker
