#include "server/model/keyring.h"

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/model/random.h"

namespace drover {
namespace {

// The result of Encrypt is a stored format: one byte for the format's version,
// the key's id (big-endian), the nonce, the ciphertext and the authentication
// tag. The tag covers everything before it.
constexpr char kAes256GcmFormat = 1;
constexpr int kKeyIdOffset = 1;
constexpr int kNonceOffset = kKeyIdOffset + sizeof(uint64_t);
constexpr int kNonceBytes = 12;
constexpr int kCiphertextOffset = kNonceOffset + kNonceBytes;
constexpr int kTagBytes = 16;

using CipherContext =
    std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

const unsigned char* Octets(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

unsigned char* MutableOctets(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

KeyId ReadKeyId(const unsigned char* bytes) {
  uint64_t stored = 0;
  std::memcpy(&stored, bytes, sizeof(stored));
  return KeyId(be64toh(stored));
}

// Derives a key's id. Ids are stored, so this must never change.
KeyId HashKey(const std::string& key) {
  const std::string input = "drover key id\n" + key;
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(Octets(input), input.size(), digest.data());
  return ReadKeyId(digest.data());
}

// Encrypts `in` to `out` and writes the tag, or decrypts it and checks the tag.
// Returns whether that succeeded.
bool RunGcm(bool encrypts, const unsigned char* key,
            const unsigned char* header, std::string_view in,
            unsigned char* out, unsigned char* tag) {
  const CipherContext owner(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* const context = owner.get();
  const auto pass_tag = [&](int how) {
    return EVP_CIPHER_CTX_ctrl(context, how, kTagBytes, tag) == 1;
  };
  int written = 0;
  const bool done =
      context != nullptr &&
      EVP_CipherInit_ex(context, EVP_aes_256_gcm(), nullptr, key,
                        header + kNonceOffset, encrypts ? 1 : 0) == 1 &&
      EVP_CipherUpdate(context, nullptr, &written, header, kCiphertextOffset) ==
          1 &&
      EVP_CipherUpdate(context, out, &written, Octets(in),
                       static_cast<int>(in.size())) == 1 &&
      (encrypts || pass_tag(EVP_CTRL_GCM_SET_TAG)) &&
      EVP_CipherFinal_ex(context, out + in.size(), &written) == 1 &&
      (!encrypts || pass_tag(EVP_CTRL_GCM_GET_TAG));
  // OpenSSL queues errors for each thread, and TLS code on this thread would
  // mistake this one for its own.
  if (!done) ERR_clear_error();
  return done;
}

}  // namespace

std::string FormatKeyId(KeyId key) {
  return absl::StrCat(absl::Hex(key.value(), absl::kZeroPad16));
}

KeyId KeyOf(std::string_view encrypted) {
  if (encrypted.size() < kCiphertextOffset + kTagBytes) return {};
  return ReadKeyId(Octets(encrypted) + kKeyIdOffset);
}

std::string Keyring::NewText() { return RandomHex(sizeof(Key)) + "\n"; }

absl::StatusOr<Keyring> Keyring::Parse(std::string_view text,
                                       std::string file) {
  Keyring keyring;
  int number = 0;
  for (absl::string_view line :
       absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.front() == '#') continue;
    if (line.size() != 2 * sizeof(Key) ||
        !std::ranges::all_of(line, absl::ascii_isxdigit)) {
      return absl::InvalidArgumentError(
          absl::StrCat(file, ":", number, ": an encryption key must be ",
                       2 * sizeof(Key), " hexadecimal digits"));
    }
    Key key{};
    OPENSSL_hexstr2buf_ex(key.data(), key.size(), nullptr,
                          std::string(line).c_str(), '\0');
    const KeyId id = HashKey(std::string(key.begin(), key.end()));
    keyring.keys_[id] = key;
    if (!keyring.current_) keyring.current_ = id;
  }
  if (keyring.keys_.empty())
    return absl::InvalidArgumentError(file + " holds no encryption key");
  keyring.file_ = std::move(file);
  return keyring;
}

std::vector<KeyId> Keyring::ids() const {
  std::vector<KeyId> ids;
  ids.reserve(keys_.size());
  for (const auto& [id, key] : keys_) ids.push_back(id);
  return ids;
}

void Keyring::AddKeysOf(const Keyring& other) {
  keys_.insert(other.keys_.begin(), other.keys_.end());
}

void Keyring::StopEncrypting(std::string why) {
  current_ = KeyId();
  why_no_current_ = std::move(why);
}

absl::StatusOr<std::string> Keyring::Encrypt(std::string_view clear) const {
  if (!current_) {
    return absl::FailedPreconditionError(
        absl::StrCat("the server has no key to encrypt the environment with",
                     why_no_current_.empty() ? "" : ": ", why_no_current_));
  }
  std::string encrypted(kCiphertextOffset + clear.size() + kTagBytes, '\0');
  unsigned char* const header = MutableOctets(encrypted);
  unsigned char* const ciphertext = header + kCiphertextOffset;
  header[0] = kAes256GcmFormat;
  const uint64_t id = htobe64(current_.value());
  std::memcpy(header + kKeyIdOffset, &id, sizeof(id));
  if (RAND_bytes(header + kNonceOffset, kNonceBytes) != 1 ||
      !RunGcm(/*encrypts=*/true, keys_.at(current_).data(), header, clear,
              ciphertext, ciphertext + clear.size())) {
    return absl::InternalError("OpenSSL cannot encrypt with AES-256-GCM");
  }
  return encrypted;
}

absl::StatusOr<std::string> Keyring::Decrypt(std::string_view encrypted) const {
  const auto damaged = [] {
    return absl::DataLossError("it has been damaged or changed in the store");
  };
  const KeyId id = KeyOf(encrypted);
  if (!id || encrypted.front() != kAes256GcmFormat) return damaged();
  if (!Has(id)) {
    return absl::FailedPreconditionError(
        absl::StrCat("the key ", FormatKeyId(id), " is not in ", file_));
  }
  std::string clear(encrypted.size() - kCiphertextOffset - kTagBytes, '\0');
  std::string tag(encrypted.substr(encrypted.size() - kTagBytes));
  if (!RunGcm(/*encrypts=*/false, keys_.at(id).data(), Octets(encrypted),
              encrypted.substr(kCiphertextOffset, clear.size()),
              MutableOctets(clear), MutableOctets(tag))) {
    return damaged();
  }
  return clear;
}

}  // namespace drover
