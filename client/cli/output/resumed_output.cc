#include "client/cli/output/resumed_output.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace drover::cli {

struct ResumedOutput::Hashes {
  XXH3_state_t delivered;
  XXH3_state_t repeated;
};

ResumedOutput::ResumedOutput() : hashes_(std::make_unique<Hashes>()) {
  Reset();
}

ResumedOutput::~ResumedOutput() = default;

void ResumedOutput::Reset() {
  delivered_ = 0;
  XXH3_64bits_reset(&hashes_->delivered);
  ExpectRepeat();
}

void ResumedOutput::ExpectRepeat() {
  repeated_ = 0;
  withheld_.clear();
  XXH3_64bits_reset(&hashes_->repeated);
}

std::string_view ResumedOutput::Filter(std::string_view bytes) {
  constexpr int64_t kMaxWithheldBytes = int64_t{16} << 20;
  if (repeated_ < delivered_) {
    const std::string_view repeat = bytes.substr(0, delivered_ - repeated_);
    bytes.remove_prefix(repeat.size());
    XXH3_64bits_update(&hashes_->repeated, repeat.data(), repeat.size());
    repeated_ += std::ssize(repeat);
    if (delivered_ <= kMaxWithheldBytes) withheld_ += repeat;
    if (repeated_ < delivered_) return {};
    if (XXH3_64bits_digest(&hashes_->repeated) !=
        XXH3_64bits_digest(&hashes_->delivered)) {
      differs_ = true;
      bytes = withheld_.append(bytes);
    }
  }
  XXH3_64bits_update(&hashes_->delivered, bytes.data(), bytes.size());
  repeated_ = delivered_ += std::ssize(bytes);
  return bytes;
}

}  // namespace drover::cli
