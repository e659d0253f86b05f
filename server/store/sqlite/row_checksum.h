// The checksum that each row of the SQLite store carries, because SQLite checks
// only the structure around the rows. It is part of the stored format.
#pragma once

#include <cstdint>
#include <string_view>

namespace drover {

// Combines the CRC-32 of a row's integers with a separate CRC-32 of its blobs.
// Keeping them apart lets a write append to a blob without rereading it.
class RowChecksum {
 public:
  RowChecksum() = default;
  // Continues the CRC of the blobs from the checksum `earlier`. The CRC of the
  // integers starts afresh.
  explicit RowChecksum(int64_t earlier)
      : of_bytes_(static_cast<uint32_t>(earlier)) {}

  void Add(int64_t number);
  void Add(std::string_view bytes);

  int64_t value() const {
    return static_cast<int64_t>(uint64_t{of_numbers_} << 32 | of_bytes_);
  }

 private:
  uint32_t of_numbers_ = 0;
  uint32_t of_bytes_ = 0;
};

}  // namespace drover
