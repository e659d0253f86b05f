// What tells a row of the SQLite store from a garbled one. SQLite itself checks
// only the structure around the rows. Part of the stored format.
#pragma once

#include <cstdint>
#include <string_view>

namespace drover {

// The CRC-32 of the numbers, and beside it that of the bytes, so that a row can
// be appended to without being read.
class RowChecksum {
 public:
  RowChecksum() = default;
  // Goes on after the bytes that `earlier` covers. The numbers begin anew.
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
