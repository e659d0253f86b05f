// Looks up the IP addresses of a server's name, and orders them for connecting.
#pragma once

#include <chrono>
#include <future>
#include <string>
#include <vector>

#include "client/base/mutex.h"
#include "client/connection/address.h"

namespace drover::client {

// Drover resolves names itself because gRPC would stay with the first address
// that accepts a connection, even if that server refuses every call. The class
// is thread-safe.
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
  // Whether an HTTP proxy is used. If so, the proxy resolves the name, and the
  // name is the only candidate.
  bool uses_proxy() const { return uses_proxy_; }

  // Returns the candidates, the least recently tried first. It looks the name
  // up again in the background, at most once a second. It waits only for the
  // first lookup, and returns no candidates if that takes longer than `limit`.
  std::vector<Candidate> Candidates(std::chrono::milliseconds limit);
  // Moves a candidate to the end of the order.
  void NoteTried(const std::string& target);
  size_t size() const;

 private:
  void BeginLookup() DROVER_REQUIRES(mutex_);
  void UpdateCandidates(const std::vector<std::string>& targets)
      DROVER_REQUIRES(mutex_);

  const Address address_;
  const bool uses_proxy_;
  const bool needs_lookup_;
  mutable Mutex mutex_;
  std::vector<Candidate> candidates_ DROVER_GUARDED_BY(mutex_);
  std::shared_future<std::vector<std::string>> lookup_
      DROVER_GUARDED_BY(mutex_);
  std::chrono::steady_clock::time_point next_lookup_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::client
