// The addresses of a server's name, in the order in which to try them.
#pragma once

#include <chrono>
#include <future>
#include <mutex>
#include <string>
#include <vector>

#include "client/connection/address.h"

namespace drover::client {

// gRPC would stay with the first address that accepts a connection, even if
// that server refuses every call. Thread-safe.
class Resolver {
 public:
  enum class Proxy { kFromEnvironment, kNever };

  struct Candidate {
    // A gRPC target URI.
    std::string target;
    bool tried = false;
  };

  explicit Resolver(Address address, Proxy proxy = Proxy::kFromEnvironment);

  const Address& address() const { return address_; }
  // Then the proxy resolves the name, and that is the only candidate.
  bool uses_proxy() const { return uses_proxy_; }

  // The one that was tried longest ago comes first. The name is looked up in
  // the background, at most once a second. Only the first lookup is waited for,
  // and if that takes over `limit` there is no candidate yet.
  std::vector<Candidate> Candidates(std::chrono::milliseconds limit);
  void NoteTried(const std::string& target);
  // As of the last lookup.
  size_t size() const;

 private:
  // Both need mutex_.
  void BeginLookup();
  void UpdateCandidates(const std::vector<std::string>& targets);

  const Address address_;
  const bool uses_proxy_;
  const bool needs_lookup_;
  mutable std::mutex mutex_;
  // All guarded by mutex_.
  std::vector<Candidate> candidates_;
  std::shared_future<std::vector<std::string>> lookup_;
  std::chrono::steady_clock::time_point next_lookup_;
};

}  // namespace drover::client
