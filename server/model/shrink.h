// Shrinks hash tables, which never give back memory by themselves.
#pragma once

#include <cstddef>

namespace drover {

// Rehashes a large Abseil table that is nearly empty. This invalidates pointers
// to its elements.
template <typename Table>
void ShrinkIfSparse(Table& table) {
  constexpr size_t kLarge = size_t{1} << 17;
  if (table.capacity() > kLarge && table.size() < table.capacity() / 16)
    table.rehash(0);
}

}  // namespace drover
