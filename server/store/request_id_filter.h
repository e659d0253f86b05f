// Tells that a request id is new without a read of the store.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/base/mutex.h"
#include "client/base/time.h"

namespace drover {

// A Bloom filter of 2 MiB. Past a few million ids a day it says "perhaps" to
// most, which costs only the read. Thread-safe.
class RequestIdFilter {
 public:
  void Add(std::string_view id, WallTime time);
  // True of every id that was added within kRequestIdLifetime of the latest.
  bool MayHave(std::string_view id) const;

 private:
  static constexpr size_t kWords = size_t{1} << 17;

  struct Generation {
    std::vector<uint64_t> words = std::vector<uint64_t>(kWords);
    WallTime newest;
  };

  mutable Mutex mutex_;
  // The older is emptied, and the two swap, once all of its ids have expired.
  Generation older_ DROVER_GUARDED_BY(mutex_);
  Generation newer_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
