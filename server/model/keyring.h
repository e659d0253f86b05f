// The keys under which secrets are stored, and the encryption itself.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/model/ids.h"

namespace drover {

// Names a key, and gives nothing of it away: it is part of a hash of the key.
using KeyId = Id<struct KeyTag, uint64_t>;

// 16 hexadecimal digits.
std::string FormatKeyId(KeyId key);

// The key that Keyring::Encrypt used. None if `encrypted` is empty or cut
// short.
KeyId KeyOf(std::string_view encrypted);

// A value, which is cheap to copy. The default one has no key.
class Keyring {
 public:
  // The text of a key file that has one new, random key.
  static std::string NewText();

  // `text` has one or more keys of 64 hexadecimal digits, a line each. Blank
  // lines and those that begin with # are passed over. The first key encrypts,
  // and all decrypt. `file` is for messages, none of which quotes the text.
  static absl::StatusOr<Keyring> Parse(std::string_view text, std::string file);

  const std::string& file() const { return file_; }
  // The key that encrypts, if there is one.
  KeyId current() const { return current_; }
  bool Has(KeyId key) const { return keys_.contains(key); }
  std::vector<KeyId> ids() const;

  // Adds the other's keys, to decrypt with.
  void AddKeysOf(const Keyring& other);
  // Makes Encrypt fail with that reason.
  void StopEncrypting(std::string why);

  // With AES-256-GCM and a random nonce. FAILED_PRECONDITION if no key
  // encrypts.
  absl::StatusOr<std::string> Encrypt(std::string_view clear) const;
  // FAILED_PRECONDITION without the key, and DATA_LOSS if a bit has changed.
  absl::StatusOr<std::string> Decrypt(std::string_view encrypted) const;

  bool operator==(const Keyring&) const = default;

 private:
  using Key = std::array<unsigned char, 32>;

  std::string file_;
  std::map<KeyId, Key> keys_;
  KeyId current_;
  std::string why_no_current_;
};

}  // namespace drover
