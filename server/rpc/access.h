// Who gets in, and to do what.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace drover {

// `submit` includes `read`, and `admin` includes all.
enum class Scope { kRead, kSubmit, kWorker, kAdmin };

const char* ScopeName(Scope scope);

struct Token {
  std::string text;
  Scope scope;
};

// What is known of whoever makes a call.
struct Caller {
  // On the Unix socket, which only the server's user can reach.
  bool local = false;
  // With a client certificate that TLS has verified.
  bool certified = false;
  // The call's header, if it has one.
  std::optional<std::string_view> authorization;
};

// Thread-safe.
class Access {
 public:
  // What a certified caller without a token may do; with none, nothing.
  explicit Access(std::optional<Scope> certificate_scope)
      : certificate_scope_(certificate_scope) {}

  // Replaces them all.
  void SetTokens(const std::vector<Token>& tokens);

  // A method that it does not know needs `admin`.
  absl::Status Admit(const Caller& caller, std::string_view method) const;

 private:
  // Digests are compared, so that the time taken tells nothing of a token, not
  // even its length.
  using Digest = std::array<unsigned char, 32>;

  std::vector<Scope> ScopesOf(std::string_view token) const;

  const std::optional<Scope> certificate_scope_;
  mutable std::mutex mutex_;
  std::vector<std::pair<Digest, Scope>> tokens_;  // Guarded by mutex_.
};

}  // namespace drover
