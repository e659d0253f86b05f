#include "server/rpc/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace drover {
namespace {

constexpr auto kScopes = std::to_array<std::pair<std::string_view, Scope>>({
    {"WaitForAll", Scope::kRead},
    {"WaitForAny", Scope::kRead},
    {"Watch", Scope::kRead},
    {"GetJob", Scope::kRead},
    {"BatchGetJobs", Scope::kRead},
    {"ListJobs", Scope::kRead},
    {"ReadOutput", Scope::kRead},
    {"ExplainJob", Scope::kRead},
    {"ListWorkers", Scope::kRead},
    {"ListQueues", Scope::kRead},
    {"ListResources", Scope::kRead},
    {"ListFeeds", Scope::kRead},
    {"Schedule", Scope::kSubmit},
    {"Cancel", Scope::kSubmit},
    {"Reschedule", Scope::kSubmit},
    {"Connect", Scope::kWorker},
});

Scope ScopeFor(std::string_view method) {
  const auto entry = std::ranges::find_if(
      kScopes, [method](const auto& each) { return each.first == method; });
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

}  // namespace

const char* ScopeName(Scope scope) {
  constexpr std::array kNames = {"read", "submit", "worker", "admin"};
  return kNames.at(static_cast<size_t>(scope));
}

void Access::SetTokens(const std::vector<Token>& tokens) {
  std::vector<std::pair<Digest, Scope>> digests;
  digests.reserve(tokens.size());
  for (const Token& token : tokens)
    digests.emplace_back(DigestOf(token.text), token.scope);
  const std::lock_guard lock(mutex_);
  tokens_.swap(digests);
}

std::vector<Scope> Access::ScopesOf(std::string_view token) const {
  const Digest given = DigestOf(token);
  std::vector<Scope> scopes;
  const std::lock_guard lock(mutex_);
  for (const auto& [digest, scope] : tokens_) {
    if (CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0)
      scopes.push_back(scope);
  }
  return scopes;
}

absl::Status Access::Admit(const Caller& caller,
                           std::string_view method) const {
  constexpr absl::string_view kScheme = "bearer ";
  if (caller.local) return absl::OkStatus();
  std::vector<Scope> scopes;
  if (!caller.authorization && caller.certified && certificate_scope_) {
    scopes.push_back(*certificate_scope_);
  } else if (const std::string header(caller.authorization.value_or(""));
             absl::StartsWithIgnoreCase(header, kScheme)) {
    scopes = ScopesOf(std::string_view(header).substr(kScheme.size()));
    if (scopes.empty()) return absl::UnauthenticatedError("the token is wrong");
  } else {
    return absl::UnauthenticatedError(
        "a call over TCP needs the header \"authorization: Bearer TOKEN\"");
  }
  const Scope needed = ScopeFor(method);
  if (std::ranges::any_of(
          scopes, [needed](Scope held) { return Includes(held, needed); }))
    return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat(std::string(method), " needs the scope ", ScopeName(needed),
                   ", and the caller has ", ScopeName(scopes.front())));
}

}  // namespace drover
