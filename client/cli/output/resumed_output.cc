#include "client/cli/output/resumed_output.h"

namespace drover::cli {

void ResumedOutput::Reset() {
  delivered_ = 0;
  XXH3_64bits_reset(&delivered_hash_);
  ExpectRepeat();
}

void ResumedOutput::ExpectRepeat() {
  repeated_ = 0;
  withheld_.clear();
  XXH3_64bits_reset(&repeated_hash_);
}

std::string_view ResumedOutput::Filter(std::string_view bytes) {
  constexpr int64_t kMaxWithheldBytes = int64_t{16} << 20;
  if (repeated_ < delivered_) {
    const std::string_view repeat = bytes.substr(0, delivered_ - repeated_);
    bytes.remove_prefix(repeat.size());
    XXH3_64bits_update(&repeated_hash_, repeat.data(), repeat.size());
    repeated_ += std::ssize(repeat);
    if (delivered_ <= kMaxWithheldBytes) withheld_ += repeat;
    if (repeated_ < delivered_) return {};
    if (XXH3_64bits_digest(&repeated_hash_) !=
        XXH3_64bits_digest(&delivered_hash_)) {
      differs_ = true;
      bytes = withheld_.append(bytes);
    }
  }
  XXH3_64bits_update(&delivered_hash_, bytes.data(), bytes.size());
  delivered_ += std::ssize(bytes);
  repeated_ = delivered_;
  return bytes;
}

}  // namespace drover::cli
