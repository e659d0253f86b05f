#include "server/store/request_id_filter.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "client/base/limits.h"

namespace drover {
namespace {

// Returns where an id is recorded: the index of a word, and three of its bits.
std::pair<size_t, uint64_t> FingerprintOf(std::string_view id, size_t words) {
  const uint64_t hash = std::hash<std::string_view>()(id);
  const auto bit = [hash](int shift) {
    return uint64_t{1} << ((hash >> shift) & 63);
  };
  return {(hash >> 18) % words, bit(0) | bit(6) | bit(12)};
}

}  // namespace

void RequestIdFilter::Add(std::string_view id, WallTime time) {
  const auto [word, bits] = FingerprintOf(id, kWords);
  const MutexLock lock(mutex_);
  if (older_.newest + kRequestIdLifetime < time) {
    std::ranges::fill(older_.words, 0);
    older_.newest = {};
    std::swap(older_, newer_);
  }
  newer_.words[word] |= bits;
  newer_.newest = std::max(newer_.newest, time);
}

bool RequestIdFilter::MayHave(std::string_view id) const {
  const auto [word, bits] = FingerprintOf(id, kWords);
  const MutexLock lock(mutex_);
  return (older_.words[word] & bits) == bits ||
         (newer_.words[word] & bits) == bits;
}

}  // namespace drover
