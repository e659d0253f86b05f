#include "client/connection/connection.h"

#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "client/base/caller.h"
#include "client/base/home.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "client/connection/environment.h"
#include "client/connection/secret_files.h"

namespace drover::client {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

// How long an address has to answer before the next is tried as well. The wait
// is longer if the next has been tried before, because that one is likely to
// connect at once and then refuse calls again.
constexpr milliseconds kHeadStart{250};
constexpr milliseconds kHeadStartOnTried{1000};
// How often a waiting thread checks for a stop request, and for an answer from
// another address.
constexpr milliseconds kPollEvery{25};

// gRPC's threads outlive main, and one may be in a handshake while the process
// exits. It would crash if OpenSSL had cleaned up under it.
[[maybe_unused]] const int kSkipOpenSslCleanup =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

// Reads $DROVER_TLS. An unknown word counts as yes, so that a typing mistake
// cannot send the token unencrypted.
bool IsEnabled(const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  return !word.empty() && word != "0" && word != "false" && word != "no" &&
         word != "off";
}

grpc::ChannelArguments MakeChannelArguments(
    const Resolver& resolver, const std::string& tls_server_name) {
  const Address& address = resolver.address();
  const bool is_unix = address.kind == Address::Kind::kUnix;
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // In spite of its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(kConnectTimeout.count()));
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A shared pool would make a new client inherit another's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Keepalive pings find a peer that has died silently. They are more frequent
  // over TCP, where another replica may take over. The server permits a ping
  // every 5 seconds, and while no thread is in a call, gRPC looks for the
  // answer only that often.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, is_unix ? 12'000 : 6'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, is_unix ? 10'000 : 7'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Drover retries calls itself, so gRPC must not.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, resolver.uses_proxy() ? 1 : 0);
  if (is_unix) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  } else if (!tls_server_name.empty()) {
    arguments.SetSslTargetNameOverride(tls_server_name);
  } else if (address.host.find(':') == std::string::npos) {
    // The certificate is checked against the name, and not against its address.
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY,
                        absl::StrCat(address.host, ":", address.port));
  }
  return arguments;
}

absl::StatusOr<std::string> LoadToken(const Credentials& credentials) {
  if (credentials.token.empty() && !credentials.token_file.empty()) {
    DROVER_ASSIGN_OR_RETURN(auto tokens, ReadTokens(credentials.token_file));
    return std::move(tokens.front());
  }
  std::string token(absl::StripAsciiWhitespace(credentials.token));
  if (std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return absl::InvalidArgumentError(
      "the token must be one word of printable ASCII");
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>>
MakeChannelCredentials(const Credentials& given) {
  if (!given.tls && given.tls_ca.empty() && given.tls_cert.empty() &&
      given.tls_key.empty() && given.tls_server_name.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  DROVER_RETURN_IF_ERROR(
      CheckTlsFiles(given.tls_cert, given.tls_key, given.tls_ca));
  grpc::SslCredentialsOptions options;
  DROVER_ASSIGN_OR_RETURN(options.pem_root_certs,
                          given.tls_ca.empty() ? AuthoritiesFromEnvironment()
                                               : ReadSecretFile(given.tls_ca));
  DROVER_ASSIGN_OR_RETURN(options.pem_private_key,
                          ReadSecretFile(given.tls_key));
  DROVER_ASSIGN_OR_RETURN(options.pem_cert_chain,
                          ReadSecretFile(given.tls_cert));
  return grpc::SslCredentials(options);
}

}  // namespace

void SkipLockOrderChecks() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

Credentials WithEnvironment(Credentials credentials) {
  const auto fill = [](auto& field, const char* name) {
    if (field.empty()) field = GetEnv(name);
  };
  if (credentials.token_file.empty()) fill(credentials.token, "DROVER_TOKEN");
  fill(credentials.token_file, "DROVER_TOKEN_FILE");
  credentials.tls = credentials.tls || IsEnabled(GetEnv("DROVER_TLS"));
  fill(credentials.tls_ca, "DROVER_TLS_CA");
  fill(credentials.tls_cert, "DROVER_TLS_CERT");
  fill(credentials.tls_key, "DROVER_TLS_KEY");
  fill(credentials.tls_server_name, "DROVER_TLS_SERVER_NAME");
  for (auto* file : {&credentials.token_file, &credentials.tls_ca,
                     &credentials.tls_cert, &credentials.tls_key}) {
    *file = ExpandHome(*file);
  }
  return credentials;
}

class Connection::State {
 public:
  State(std::shared_ptr<Resolver> resolver,
        std::shared_ptr<grpc::ChannelCredentials> security,
        const std::string& tls_server_name)
      : resolver_(std::move(resolver)),
        security_(std::move(security)),
        arguments_(MakeChannelArguments(*resolver_, tls_server_name)) {}

  size_t address_count() const { return resolver_->size(); }

  // Returns the chosen channel, or null if there is none or it has
  // disconnected.
  std::shared_ptr<grpc::Channel> Chosen() {
    const MutexLock lock(mutex_);
    if (has_chosen_ && attempts_.front().RefreshState() == GRPC_CHANNEL_READY)
      return attempts_.front().channel;
    has_chosen_ = false;
    return nullptr;
  }

  // Checks the attempts to connect, and starts the next one if it is due.
  // Returns nothing until one has connected or all have failed. It waits at
  // most kPollEvery.
  std::optional<Choice> Advance() {
    const auto candidates = resolver_->Candidates(kPollEvery);
    const MutexLock lock(mutex_);
    if (has_chosen_) return Choice{attempts_.front().channel, true};
    if (candidates.empty()) return std::nullopt;
    std::erase_if(attempts_, [&](const ConnectAttempt& attempt) {
      return std::ranges::count(candidates, attempt.target,
                                &Resolver::Candidate::target) == 0;
    });
    for (ConnectAttempt& attempt : attempts_) {
      if (attempt.RefreshState() == GRPC_CHANNEL_READY) return Select(attempt);
    }
    const bool all_failed =
        std::ranges::all_of(attempts_, &ConnectAttempt::failed);
    const auto next = std::ranges::find_if(
        candidates, [&](const auto& each) DROVER_REQUIRES(mutex_) {
          return std::ranges::count(attempts_, each.target,
                                    &ConnectAttempt::target) == 0;
        });
    if (next == candidates.end()) {
      if (!all_failed) return std::nullopt;
      return Choice{attempts_.front().channel, false};
    }
    const milliseconds head_start =
        next->tried ? kHeadStartOnTried : kHeadStart;
    if (all_failed ||
        steady_clock::now() >= attempts_.back().began + head_start)
      StartAttempt(next->target);
    return std::nullopt;
  }

  // Waits at most kPollEvery for the newest attempt to change its state. gRPC
  // makes progress in connecting only while some thread waits on it.
  void AwaitChange() {
    MutexLock lock(mutex_);
    if (attempts_.empty()) return;
    const ConnectAttempt last = attempts_.back();
    lock.unlock();
    if (last.state == GRPC_CHANNEL_READY) return;
    last.channel->WaitForStateChange(
        last.state, std::chrono::system_clock::now() + kPollEvery);
  }

  void Abandon(const std::shared_ptr<grpc::Channel>& channel) {
    if (resolver_->address().kind == Address::Kind::kUnix) return;
    const MutexLock lock(mutex_);
    if (!has_chosen_ || attempts_.front().channel != channel) return;
    has_chosen_ = false;
    attempts_.clear();
  }

 private:
  struct ConnectAttempt {
    grpc_connectivity_state RefreshState() {
      state = channel->GetState(/*try_to_connect=*/true);
      if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) failed = true;
      if (state == GRPC_CHANNEL_READY) failed = false;
      return state;
    }

    std::string target;
    std::shared_ptr<grpc::Channel> channel;
    TimePoint began = steady_clock::now();
    grpc_connectivity_state state = GRPC_CHANNEL_IDLE;
    // Whether connecting has failed since the last success. gRPC keeps trying.
    bool failed = false;
  };

  void StartAttempt(const std::string& target) DROVER_REQUIRES(mutex_) {
    resolver_->NoteTried(target);
    attempts_.push_back(
        {target, grpc::CreateCustomChannel(target, security_, arguments_)});
    attempts_.back().channel->GetState(/*try_to_connect=*/true);
  }

  Choice Select(ConnectAttempt winner) DROVER_REQUIRES(mutex_) {
    resolver_->NoteTried(winner.target);
    attempts_.clear();
    has_chosen_ = true;
    return {attempts_.emplace_back(std::move(winner)).channel, true};
  }

  const std::shared_ptr<Resolver> resolver_;
  const std::shared_ptr<grpc::ChannelCredentials> security_;
  const grpc::ChannelArguments arguments_;
  Mutex mutex_;
  std::vector<ConnectAttempt> attempts_ DROVER_GUARDED_BY(mutex_);
  // If this is true, there is exactly one attempt, and it has connected.
  bool has_chosen_ DROVER_GUARDED_BY(mutex_) = false;
};

absl::StatusOr<Connection> Connection::Prepare(const Address& address,
                                               const Credentials& credentials) {
  return Prepare(std::make_shared<Resolver>(address), credentials);
}

absl::StatusOr<Connection> Connection::Prepare(
    std::shared_ptr<Resolver> resolver, const Credentials& credentials) {
  const bool is_unix = resolver->address().kind == Address::Kind::kUnix;
  const Credentials used = is_unix ? Credentials() : credentials;
  DROVER_ASSIGN_OR_RETURN(std::string token, LoadToken(used));
  // On the socket a token matters only to a confined job. It can do without
  // one, and may have inherited the name of a file that is hidden from it.
  if (is_unix && !GetEnv(kCallerVariable).empty())
    token = LoadToken(credentials).value_or("");
  DROVER_ASSIGN_OR_RETURN(auto security, MakeChannelCredentials(used));
  return Connection(
      std::make_shared<State>(std::move(resolver), std::move(security),
                              used.tls_server_name),
      token.empty() ? "" : "Bearer " + token);
}

absl::StatusOr<Connection::Choice> Connection::Choose(
    const std::stop_token& stop, TimePoint deadline) const {
  if (auto channel = state_->Chosen()) return Choice{std::move(channel), true};
  while (true) {
    if (auto choice = state_->Advance()) return *std::move(choice);
    if (stop.stop_requested()) return absl::CancelledError("stop requested");
    if (steady_clock::now() >= deadline)
      return absl::DeadlineExceededError("there is no connection yet");
    state_->AwaitChange();
  }
}

bool Connection::AwaitConnected(TimePoint deadline) const {
  while (true) {
    const auto choice = Choose({}, deadline);
    if (choice.ok() && choice->connected) return true;
    if (steady_clock::now() >= deadline) return false;
    state_->AwaitChange();
  }
}

void Connection::Abandon(const std::shared_ptr<grpc::Channel>& channel) const {
  state_->Abandon(channel);
}

size_t Connection::address_count() const { return state_->address_count(); }

}  // namespace drover::client
