#include "server/worker/slot_shares.h"

#include <algorithm>
#include <tuple>

namespace drover::worker {
namespace {

bool WantsRoom(const SlotDemand& master) { return master.wanted != Size(); }

// Whether the master's job could have its room if the others were held back.
bool CanGetRoom(const SlotDemand& master, const Size& capacity,
                std::span<const SlotDemand> all) {
  Size room = capacity - master.usage.allotted;
  room.millicpus -= master.usage.busy_millicpus;
  // A stuck job may never give back what it has.
  for (const SlotDemand& other : all) {
    if (&other != &master) room -= other.usage.allotted_in_limbo;
  }
  return master.wanted.FitsIn(room);
}

bool MayHaveTurn(const SlotDemand& master, const Size& capacity,
                 std::span<const SlotDemand> all) {
  const auto has_work = [](const SlotDemand& each) {
    return each.backlog || each.demand > 0;
  };
  const auto is_left_with_nothing = [&](const SlotDemand& other) {
    return other.backlog && !WantsRoom(other) && other.demand == 0 &&
           other.last_served <= master.wanted_since;
  };
  return master.usage.busy_millicpus * std::ranges::count_if(all, has_work) <
             capacity.millicpus &&
         std::ranges::none_of(all, is_left_with_nothing) &&
         CanGetRoom(master, capacity, all);
}

bool HasPartlyUsedSlot(const SlotDemand& master) {
  const Usage& usage = master.usage;
  return usage.busy_millicpus % kMillicpusPerSlot != 0 &&
         usage.lent_millicpus == 0 &&
         master.fixed == SlotsFor(usage.busy_millicpus);
}

// Sets each `share`, with `fixed_of` in place of `fixed`.
void Divide(int slots, std::span<SlotDemand> demands,
            int (*fixed_of)(const SlotDemand&)) {
  int left = slots;
  for (SlotDemand& master : demands) {
    master.share = std::min(fixed_of(master), left);
    left -= master.share;
  }
  for (SlotDemand& master : demands) {
    const int more = std::clamp(master.claimed - master.share, 0, left);
    master.share += more;
    left -= more;
  }
  const auto rank = [](const SlotDemand& master) {
    return std::tuple(master.share, WantsRoom(master), master.last_served);
  };
  for (; left > 0; --left) {
    SlotDemand* neediest = nullptr;
    for (SlotDemand& master : demands) {
      if (!master.backlog && master.share >= master.demand) continue;
      if (neediest == nullptr || rank(master) < rank(*neediest))
        neediest = &master;
    }
    if (neediest == nullptr) break;
    ++neediest->share;
  }
  for (SlotDemand& master : demands) master.share += left;
}

}  // namespace

void KeepRoom(const Size& capacity, std::span<SlotDemand> demands) {
  SlotDemand* first = nullptr;
  Size free = capacity;
  for (SlotDemand& master : demands) {
    free -= master.usage.allotted;
    if (WantsRoom(master) && MayHaveTurn(master, capacity, demands) &&
        (first == nullptr || master.wanted_since < first->wanted_since))
      first = &master;
  }
  if (first == nullptr) return;
  const Size& wanted = first->wanted;
  const Size kept{.memory_bytes = std::clamp<int64_t>(free.memory_bytes, 0,
                                                      wanted.memory_bytes),
                  .gpus = std::clamp<int64_t>(free.gpus, 0, wanted.gpus)};
  for (SlotDemand& master : demands) {
    if (&master != first) master.kept_for_another = kept;
  }
  // No slot stands idle while the job still lacks memory or GPUs.
  if (wanted.FitsIn(free))
    first->claimed = SlotsFor(first->usage.busy_millicpus + wanted.millicpus);
}

void ShareSlots(int slots, std::span<SlotDemand> demands) {
  if (demands.size() == 1) {
    demands.front().share = demands.front().usable = slots;
    return;
  }
  // Small jobs seldom end together, so a slot that they share would never come
  // free. Their master may refill it only if it would get that slot anew.
  Divide(slots, demands, [](const SlotDemand& master) {
    return master.fixed - (HasPartlyUsedSlot(master) ? 1 : 0);
  });
  for (SlotDemand& master : demands) master.usable = master.share;
  Divide(slots, demands, [](const SlotDemand& master) { return master.fixed; });
  for (SlotDemand& master : demands) {
    if (!HasPartlyUsedSlot(master) || master.usable > master.share)
      master.usable = master.share;
  }
}

}  // namespace drover::worker
