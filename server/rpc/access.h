// Who gets in, and to do what.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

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
  bool has_certificate = false;
  // The call's header, if it has one.
  std::optional<std::string_view> authorization;
  // From a replica that relays the call: the secret of the leader's term, and
  // the scope with which it admitted the caller.
  std::optional<std::string_view> relay_secret;
  std::string_view relayed_scope;
};

inline constexpr char kRelaySecretHeader[] = "drover-relay";
inline constexpr char kRelayedScopeHeader[] = "drover-relayed-scope";
inline constexpr char kRelayedPeerHeader[] = "drover-relayed-peer";

class Access;

// The right of a call with a token to stay open. Thread-safe.
class CallPermit {
 public:
  CallPermit(const Access& access, std::string_view authorization,
             std::string_view method)
      : access_(access), authorization_(authorization), method_(method) {}
  ~CallPermit();

  // OK until it is revoked.
  absl::Status status() const;
  // `end` is called once when that happens, or now if it has. It must not
  // block.
  void OnRevoked(std::function<void()> end);

 private:
  friend class Access;

  void RevokeIfUnauthorized();

  const Access& access_;
  const std::string authorization_;
  const std::string method_;
  mutable std::mutex mutex_;
  absl::Status status_;        // Guarded by mutex_.
  std::function<void()> end_;  // Guarded by mutex_.
};

// Thread-safe.
class Access {
 public:
  // What a certified caller without a token may do; with none, nothing.
  explicit Access(std::optional<Scope> certificate_scope)
      : certificate_scope_(certificate_scope) {}

  // Replaces them all, and revokes the passes that they do not allow.
  void SetTokens(const std::vector<Token>& tokens);

  // Empty while this process does not lead.
  void SetRelaySecret(const std::string& secret);

  // Gives the caller's scope that allows the method. One that it does not know
  // needs `admin`.
  absl::StatusOr<Scope> Authorize(const Caller& caller,
                                  std::string_view method) const;

  // Null if no token decides. Call it before Authorize, so that no change of
  // tokens falls between the two. It must not outlive this.
  std::shared_ptr<CallPermit> IssuePermit(const Caller& caller,
                                          std::string_view method) const;

 private:
  friend class CallPermit;

  // Digests are compared, so that the time taken tells nothing of a token, not
  // even its length.
  using Digest = std::array<unsigned char, 32>;

  absl::StatusOr<std::vector<Scope>> ScopesOf(const Caller& caller) const;

  const std::optional<Scope> certificate_scope_;
  mutable std::mutex mutex_;
  std::vector<std::pair<Digest, Scope>> tokens_;  // Guarded by mutex_.
  std::optional<Digest> relay_secret_;            // Guarded by mutex_.
  // Guarded by mutex_.
  mutable std::map<const CallPermit*, std::weak_ptr<CallPermit>> permits_;
};

}  // namespace drover
