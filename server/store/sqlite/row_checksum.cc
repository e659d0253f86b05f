#include "server/store/sqlite/row_checksum.h"

#include <endian.h>
#include <zlib.h>

namespace drover {

void RowChecksum::Add(int64_t number) {
  const uint64_t stored = htole64(number);
  of_numbers_ = crc32_z(of_numbers_, reinterpret_cast<const Bytef*>(&stored),
                        sizeof(stored));
}

void RowChecksum::Add(std::string_view bytes) {
  // An empty view may have a null pointer, which makes zlib reset the CRC.
  if (bytes.empty()) return;
  of_bytes_ = crc32_z(of_bytes_, reinterpret_cast<const Bytef*>(bytes.data()),
                      bytes.size());
}

}  // namespace drover
