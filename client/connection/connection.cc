#include "client/connection/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "client/base/home.h"
#include "client/connection/environment.h"
#include "client/connection/secret_files.h"

namespace drover::client {
namespace {

// A word that is not known counts as yes, or the token would go out in clear.
bool SaysYes(const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  return !word.empty() && word != "0" && word != "false" && word != "no" &&
         word != "off";
}

grpc::ChannelArguments Arguments(const Address& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // In spite of its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(kConnectTimeout.count()));
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A shared pool would make a new client inherit another's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Finds a silently dead peer. The server permits a ping every 10 seconds.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 12'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // The caller does the retrying.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  if (address.kind != Address::Kind::kRemote) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  if (address.kind == Address::Kind::kUnix) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  }
  return arguments;
}

absl::StatusOr<std::string> TokenOf(const Credentials& credentials) {
  if (credentials.token.empty() && !credentials.token_file.empty()) {
    auto tokens = ReadTokens(credentials.token_file);
    if (!tokens.ok()) return tokens.status();
    return std::move(tokens->front());
  }
  std::string token(absl::StripAsciiWhitespace(credentials.token));
  if (std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return absl::InvalidArgumentError(
      "the token must be one word of printable ASCII");
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> SecurityOf(
    const Credentials& given) {
  if (!given.tls && given.tls_ca.empty() && given.tls_cert.empty() &&
      given.tls_key.empty() && given.tls_server_name.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  absl::Status status =
      CheckTlsFiles(given.tls_cert, given.tls_key, given.tls_ca);
  const auto read = [&status](const std::filesystem::path& file) {
    absl::StatusOr<std::string> text = ReadSecretFile(file);
    status.Update(text.status());
    return std::move(text).value_or("");
  };
  const grpc::SslCredentialsOptions options{
      read(given.tls_ca), read(given.tls_key), read(given.tls_cert)};
  if (!status.ok()) return status;
  return grpc::SslCredentials(options);
}

}  // namespace

void SkipLockOrderChecks() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

Credentials WithEnvironment(Credentials credentials) {
  const auto fill = [](auto& field, const char* name) {
    if (field.empty()) field = Variable(name);
  };
  if (credentials.token_file.empty()) fill(credentials.token, "DROVER_TOKEN");
  fill(credentials.token_file, "DROVER_TOKEN_FILE");
  credentials.tls = credentials.tls || SaysYes(Variable("DROVER_TLS"));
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

absl::StatusOr<Connection> Connection::Prepare(const Address& address,
                                               const Credentials& credentials) {
  const Credentials used =
      address.kind == Address::Kind::kUnix ? Credentials() : credentials;
  const auto token = TokenOf(used);
  if (!token.ok()) return token.status();
  const auto security = SecurityOf(used);
  if (!security.ok()) return security.status();
  grpc::ChannelArguments arguments = Arguments(address);
  if (!used.tls_server_name.empty())
    arguments.SetSslTargetNameOverride(used.tls_server_name);
  return Connection{
      grpc::CreateCustomChannel(address.target, *security, arguments),
      token->empty() ? "" : "Bearer " + *token};
}

}  // namespace drover::client
