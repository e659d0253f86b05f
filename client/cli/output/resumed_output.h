// Removes repeated output when a job is interrupted and runs again.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace drover::cli {

// Bytes that were written to a file or a pipe cannot be taken back. So when a
// job starts again, this class withholds as many bytes as were already
// delivered, and compares the two by hash. If they differ, the withheld bytes
// are delivered after all, unless they exceed 16 MiB. Not thread-safe.
class ResumedOutput {
 public:
  ResumedOutput() { Reset(); }

  // Takes an attempt's next bytes, and returns the bytes to deliver. The result
  // is valid until the next call.
  std::string_view Filter(std::string_view bytes);

  // Starts an attempt that is expected to repeat what has been delivered.
  void ExpectRepeat();
  // Starts an attempt whose output is delivered in full.
  void Reset();

  // Returns the bytes that are still withheld. After the last attempt, there
  // are some only if it wrote less than had been delivered before.
  std::string_view withheld_bytes() const {
    return repeated_ < delivered_ ? withheld_ : std::string_view();
  }

  bool has_delivered() const { return delivered_ > 0; }
  // Whether an attempt wrote different bytes from those that it should have
  // repeated, or has so far written fewer.
  bool differs() const { return differs_ || repeated_ < delivered_; }

 private:
  XXH3_state_t delivered_hash_{};
  XXH3_state_t repeated_hash_{};
  int64_t delivered_ = 0;
  // How many of the delivered bytes the current attempt has written again.
  int64_t repeated_ = 0;
  // A copy of those bytes, unless there are too many to keep.
  std::string withheld_;
  bool differs_ = false;
};

}  // namespace drover::cli
