#include "client/base/text.h"

#include <unistr.h>

#include <cstdint>

#include "absl/strings/str_format.h"

namespace drover {

bool IsUtf8(std::string_view bytes) {
  return u8_check(reinterpret_cast<const uint8_t*>(bytes.data()),
                  bytes.size()) == nullptr;
}

std::string Printable(std::string_view bytes, size_t max_bytes) {
  constexpr std::string_view kEllipsis = "...";
  std::string text;
  // The longest prefix of `text` that leaves room for the ellipsis.
  size_t cut = 0;
  while (!bytes.empty()) {
    ucs4_t character = 0;
    const int length =
        u8_mbtoucr(&character, reinterpret_cast<const uint8_t*>(bytes.data()),
                   bytes.size());
    const bool control =
        character < 0x20 || (character >= 0x7f && character < 0xa0);
    // These are Unicode's line separators and its controls of text direction.
    const bool reorders = (character >= 0x2028 && character <= 0x202e) ||
                          (character >= 0x2066 && character <= 0x2069);
    if (length > 0 && !control && !reorders) {
      text += bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      absl::StrAppendFormat(&text, "\\x%02x",
                            static_cast<uint8_t>(bytes.front()));
      bytes.remove_prefix(1);
    }
    if (text.size() > max_bytes)
      return text.replace(cut, std::string::npos, kEllipsis);
    if (text.size() + kEllipsis.size() <= max_bytes) cut = text.size();
  }
  return text;
}

}  // namespace drover
