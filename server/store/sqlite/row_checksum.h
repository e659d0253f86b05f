// The checksum that each row of the SQLite store carries, because SQLite checks
// only the structure around the rows. It is part of the stored format.
#pragma once

#include <endian.h>
#include <zlib.h>

#include <cstdint>
#include <string_view>

namespace drover {

// Combines the CRC-32 of a row's integers with a separate CRC-32 of its blobs.
// Keeping them apart lets a write append to a blob without rereading it.
class RowChecksum {
 public:
  // Continues the CRC of the blobs from the checksum `earlier`. The CRC of the
  // integers starts afresh.
  explicit RowChecksum(int64_t earlier = 0)
      : of_bytes_(static_cast<uint32_t>(earlier)) {}

  void Add(int64_t number) {
    const uint64_t stored = htole64(number);
    of_numbers_ = Crc(of_numbers_, &stored, sizeof(stored));
  }
  void Add(std::string_view bytes) {
    // An empty view may have a null pointer, which makes zlib reset the CRC.
    if (!bytes.empty()) of_bytes_ = Crc(of_bytes_, bytes.data(), bytes.size());
  }

  int64_t value() const {
    return static_cast<int64_t>(uint64_t{of_numbers_} << 32 | of_bytes_);
  }

 private:
  static uint32_t Crc(uint32_t crc, const void* data, size_t size) {
    return crc32_z(crc, static_cast<const Bytef*>(data), size);
  }

  uint32_t of_numbers_ = 0;
  uint32_t of_bytes_;
};

}  // namespace drover
