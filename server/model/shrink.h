// A hash table never gets smaller by itself.
#pragma once

#include <cstddef>

namespace drover {

// Gives back the memory of a large Abseil table that is nearly empty. That
// moves its elements.
template <typename Table>
void ShrinkIfSparse(Table& table) {
  constexpr size_t kLarge = size_t{1} << 17;
  if (table.capacity() > kLarge && table.size() < table.capacity() / 16)
    table.rehash(0);
}

}  // namespace drover
