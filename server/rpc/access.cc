#include "server/rpc/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"

namespace drover {
namespace {

constexpr std::array kScopeNames = {"read", "submit", "worker", "admin"};

// The scope that each method needs. Every other method needs `admin`.
using MethodScope = std::pair<std::string_view, Scope>;
constexpr auto kScopes = std::to_array<MethodScope>({
    {"WaitForAll", Scope::kRead},
    {"WaitForAny", Scope::kRead},
    {"Watch", Scope::kRead},
    {"GetJob", Scope::kRead},
    {"BatchGetJobs", Scope::kRead},
    {"ListJobs", Scope::kRead},
    {"ReadOutput", Scope::kRead},
    {"Attach", Scope::kRead},
    {"UpdateAttachment", Scope::kRead},
    {"ExplainJob", Scope::kRead},
    {"ListWorkers", Scope::kRead},
    {"ListQueues", Scope::kRead},
    {"ListResources", Scope::kRead},
    {"ListFeeds", Scope::kRead},
    {"GetServerStatus", Scope::kRead},
    {"Schedule", Scope::kSubmit},
    {"Cancel", Scope::kSubmit},
    {"Reschedule", Scope::kSubmit},
    {"Connect", Scope::kWorker},
});

Scope ScopeFor(std::string_view method) {
  const auto entry = std::ranges::find(kScopes, method, &MethodScope::first);
  return entry == kScopes.end() ? Scope::kAdmin : entry->second;
}

bool Includes(Scope held, Scope needed) {
  return held == needed || held == Scope::kAdmin ||
         (held == Scope::kSubmit && needed == Scope::kRead);
}

auto DigestOf(std::string_view token) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
         digest.data());
  return digest;
}

bool SameDigest(const auto& one, const auto& other) {
  return CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

}  // namespace

const char* ScopeName(Scope scope) {
  return kScopeNames.at(static_cast<size_t>(scope));
}

std::optional<Scope> ScopeNamed(std::string_view name) {
  const auto found = std::ranges::find(kScopeNames, name);
  if (found == kScopeNames.end()) return std::nullopt;
  return static_cast<Scope>(found - kScopeNames.begin());
}

CallPermit::~CallPermit() {
  const MutexLock lock(access_.mutex_);
  access_.permits_.erase(this);
}

absl::Status CallPermit::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

void CallPermit::OnRevoked(std::function<void()> end) {
  MutexLock lock(mutex_);
  if (status_.ok()) {
    end_ = std::move(end);
    return;
  }
  lock.unlock();
  end();
}

void CallPermit::RevokeIfUnauthorized() {
  const absl::Status authorized =
      access_
          .Authorize({.local = confined_,
                      .confined = confined_,
                      .authorization = authorization_},
                     method_)
          .status();
  if (authorized.ok()) return;
  MutexLock lock(mutex_);
  status_.Update(absl::IsUnauthenticated(authorized)
                     ? absl::UnauthenticatedError("the token has been revoked")
                     : authorized);
  const auto end = std::exchange(end_, nullptr);
  lock.unlock();
  if (end) end();
}

void Access::SetTokens(const std::vector<Token>& tokens) {
  std::vector<std::pair<Digest, Scope>> digests;
  digests.reserve(tokens.size());
  for (const Token& token : tokens)
    digests.emplace_back(DigestOf(token.text), token.scope);
  MutexLock lock(mutex_);
  if (tokens_ == digests) return;
  tokens_.swap(digests);
  const auto permits = permits_;
  // Checking a permit and destroying one both take the lock.
  lock.unlock();
  for (const auto& [key, weak] : permits) {
    if (const auto permit = weak.lock()) permit->RevokeIfUnauthorized();
  }
}

std::shared_ptr<CallPermit> Access::IssuePermit(const Caller& caller,
                                                std::string_view method) const {
  // The replica that relays a call holds that call's permit.
  if ((caller.local && !caller.confined) || caller.relay_secret ||
      !caller.authorization)
    return nullptr;
  auto permit = std::make_shared<CallPermit>(*this, caller, method);
  const MutexLock lock(mutex_);
  permits_.emplace(permit.get(), permit);
  return permit;
}

void Access::SetRelaySecret(const std::string& secret) {
  const MutexLock lock(mutex_);
  relay_secret_ =
      secret.empty() ? std::nullopt : std::optional(DigestOf(secret));
}

absl::StatusOr<std::vector<Scope>> Access::ScopesOf(
    const Caller& caller) const {
  if (caller.relay_secret) {
    const Digest given = DigestOf(*caller.relay_secret);
    const auto scope = ScopeNamed(caller.relayed_scope);
    const MutexLock lock(mutex_);
    if (scope && relay_secret_ && SameDigest(*relay_secret_, given))
      return std::vector{*scope};
    return absl::UnavailableError("the lead has changed");
  }
  if (caller.confined) {
    return ScopesOfToken(caller.authorization.value_or(""))
        .value_or(std::vector{Scope::kSubmit});
  }
  if (caller.local) return std::vector{Scope::kAdmin};
  if (!caller.authorization && caller.has_certificate) {
    if (certificate_scope_) return std::vector{*certificate_scope_};
    return absl::UnauthenticatedError(
        "a client certificate alone allows nothing here; send a token, or set "
        "the server's tls_client_scope");
  }
  return ScopesOfToken(caller.authorization.value_or(""));
}

absl::StatusOr<std::vector<Scope>> Access::ScopesOfToken(
    std::string_view authorization) const {
  constexpr absl::string_view kScheme = "bearer ";
  const std::string header(authorization);
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return absl::UnauthenticatedError(
        "a call over TCP needs the header \"authorization: Bearer TOKEN\"");
  }
  const Digest given =
      DigestOf(std::string_view(header).substr(kScheme.size()));
  std::vector<Scope> scopes;
  const MutexLock lock(mutex_);
  for (const auto& [digest, scope] : tokens_) {
    if (SameDigest(digest, given)) scopes.push_back(scope);
  }
  if (scopes.empty()) return absl::UnauthenticatedError("the token is wrong");
  // The widest comes first.
  std::ranges::sort(scopes, std::greater());
  return scopes;
}

absl::StatusOr<Scope> Access::Authorize(const Caller& caller,
                                        std::string_view method) const {
  DROVER_ASSIGN_OR_RETURN(const std::vector<Scope> scopes, ScopesOf(caller));
  const Scope needed = ScopeFor(method);
  for (const Scope held : scopes) {
    if (Includes(held, needed)) return held;
  }
  return absl::PermissionDeniedError(absl::StrCat(
      std::string(method), " needs the scope ", ScopeName(needed),
      ", and the caller has ", ScopeName(scopes.front()),
      caller.confined ? ": it is part of a confined job, which has no more "
                        "rights than the job's submitter"
                      : ""));
}

}  // namespace drover
