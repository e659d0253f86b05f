// Authentication and authorization of gRPC calls: which scope a caller has,
// which scope a method needs, and the revocation of calls that are open.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"

namespace drover {

// What a caller may do. `submit` includes `read`, and `admin` includes every
// scope.
enum class Scope { kRead, kSubmit, kWorker, kAdmin };

const char* ScopeName(Scope scope);
std::optional<Scope> ScopeNamed(std::string_view name);

struct Token {
  std::string text;
  Scope scope;
};

// The credentials that came with a call.
struct Caller {
  // The call came over the Unix socket, which only the server's user can open.
  bool local = false;
  // The local caller is a process of a confined job. It has the scope of its
  // token if that is valid, and otherwise `submit`.
  bool confined = false;
  // The caller has a client certificate that TLS has verified.
  bool has_certificate = false;
  std::optional<std::string_view> authorization;
  // A follower (a replica that is not the leader) sends these two with a call
  // that it relays: the secret that the leader made on taking the lead, and the
  // scope that the follower found the caller to have.
  std::optional<std::string_view> relay_secret;
  std::string_view relayed_scope;
};

inline constexpr char kRelaySecretHeader[] = "drover-relay";
inline constexpr char kRelayedScopeHeader[] = "drover-relayed-scope";
inline constexpr char kRelayedPeerHeader[] = "drover-relayed-peer";

class Access;

// Allows a long-lived call to stay open. The permit is revoked when the tokens
// change so that the call's token no longer allows its method. Thread-safe.
class CallPermit {
 public:
  CallPermit(const Access& access, const Caller& caller,
             std::string_view method)
      : access_(access),
        confined_(caller.confined),
        authorization_(caller.authorization.value_or("")),
        method_(method) {}
  ~CallPermit();

  // Returns OK, or the reason why the permit was revoked.
  absl::Status status() const;
  // Calls `end` once when the permit is revoked, or at once if it has been
  // revoked already. `end` must not block.
  void OnRevoked(std::function<void()> end);

 private:
  friend class Access;

  void RevokeIfUnauthorized();

  const Access& access_;
  const bool confined_;
  const std::string authorization_;
  const std::string method_;
  mutable Mutex mutex_;
  absl::Status status_ DROVER_GUARDED_BY(mutex_);
  std::function<void()> end_ DROVER_GUARDED_BY(mutex_);
};

// Holds the valid tokens and decides whether a call is allowed. Thread-safe.
class Access {
 public:
  // `certificate_scope` is the scope of a caller that has a client certificate
  // and no token. If it is not set, such a caller is refused.
  explicit Access(std::optional<Scope> certificate_scope)
      : certificate_scope_(certificate_scope) {}

  // Replaces all tokens, and revokes the permits that the new ones do not
  // allow.
  void SetTokens(const std::vector<Token>& tokens);

  // Sets the secret by which followers prove that they may relay calls. An
  // empty secret refuses all relayed calls, as when this process is not the
  // leader.
  void SetRelaySecret(const std::string& secret);

  // Returns the caller's widest scope that allows `method`, or the error with
  // which to refuse the call. A method that access.cc does not list needs
  // `admin`.
  absl::StatusOr<Scope> Authorize(const Caller& caller,
                                  std::string_view method) const;

  // Returns a permit for a long-lived call, or null if the call does not depend
  // on a token. Call this before Authorize, or a revocation between the two
  // would be missed. The permit must not outlive this object.
  std::shared_ptr<CallPermit> IssuePermit(const Caller& caller,
                                          std::string_view method) const;

 private:
  friend class CallPermit;

  // Secrets are compared as SHA-256 digests, so that the time a comparison
  // takes reveals nothing about them, not even their length.
  using Digest = std::array<unsigned char, 32>;

  absl::StatusOr<std::vector<Scope>> ScopesOf(const Caller& caller) const;
  absl::StatusOr<std::vector<Scope>> ScopesOfToken(
      std::string_view authorization) const;

  const std::optional<Scope> certificate_scope_;
  mutable Mutex mutex_;
  std::vector<std::pair<Digest, Scope>> tokens_ DROVER_GUARDED_BY(mutex_);
  std::optional<Digest> relay_secret_ DROVER_GUARDED_BY(mutex_);
  mutable std::map<const CallPermit*, std::weak_ptr<CallPermit>> permits_
      DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
