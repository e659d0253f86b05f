// The server's encryption keys, and encryption with them.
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

// Identifies a key without revealing it. It is a part of the key's hash.
using KeyId = Id<struct KeyTag, uint64_t>;

std::string FormatKeyId(KeyId key);

// Returns the id of the key that `encrypted` was made with, or no id if
// `encrypted` is empty or truncated.
KeyId KeyOf(std::string_view encrypted);

// A set of keys, of which one is used to encrypt. It is cheap to copy, and
// empty by default.
class Keyring {
 public:
  // Returns the contents of a new key file, with one random key.
  static std::string NewText();

  // Parses a key file, which has one key of 64 hexadecimal digits on each line.
  // Blank lines and lines that begin with # are ignored. The first key
  // encrypts, and all of them decrypt. Errors name `file`, and never quote its
  // contents.
  static absl::StatusOr<Keyring> Parse(std::string_view text, std::string file);

  const std::string& file() const { return file_; }
  // The key that encrypts, if there is one.
  KeyId current() const { return current_; }
  bool Has(KeyId key) const { return keys_.contains(key); }
  std::vector<KeyId> ids() const;

  // Adds the keys of `other`, for decryption only.
  void AddKeysOf(const Keyring& other);
  // Makes later calls of Encrypt fail, with `why` in the error.
  void StopEncrypting(std::string why);

  // Encrypts with AES-256-GCM and a random nonce. Returns FAILED_PRECONDITION
  // if there is no key to encrypt with.
  absl::StatusOr<std::string> Encrypt(std::string_view clear) const;
  // Returns FAILED_PRECONDITION if the key is missing, and DATA_LOSS if the
  // data has been altered.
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
