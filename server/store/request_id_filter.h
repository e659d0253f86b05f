// Recognizes most new request ids in memory, so that a Schedule call need not
// read the store to find out whether it is a retry.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/base/mutex.h"
#include "client/base/time.h"

namespace drover {

// A thread-safe Bloom filter of 2 MiB. Beyond a few million ids a day, MayHave
// returns true for most ids, which only costs the caller a read.
class RequestIdFilter {
 public:
  void Add(std::string_view id, WallTime time);
  // Returns true for every id that was added within kRequestIdLifetime of the
  // latest one, and sometimes for others.
  bool MayHave(std::string_view id) const;

 private:
  static constexpr size_t kWords = size_t{1} << 17;

  struct Generation {
    std::vector<uint64_t> words = std::vector<uint64_t>(kWords);
    WallTime newest;
  };

  mutable Mutex mutex_;
  // Ids are added to `newer_`. Once all the ids in `older_` have expired, it is
  // emptied and the two are swapped.
  Generation older_ DROVER_GUARDED_BY(mutex_);
  Generation newer_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
