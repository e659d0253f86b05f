#include "server/rpc/tls.h"

#include <fcntl.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "client/base/status_macros.h"
#include "client/connection/secret_files.h"

namespace drover {
namespace {

std::string PathOf(const Descriptor& file) {
  return "/proc/self/fd/" + std::to_string(file.get());
}

bool WriteText(const Descriptor& file, const std::string& text) {
  return file.valid() &&
         write(file.get(), text.data(), text.size()) == std::ssize(text);
}

// Makes `kept` refer to the file `fresh`. A valid `kept` keeps its number.
bool ReplaceFile(Descriptor& kept, Descriptor fresh) {
  if (kept.valid()) return dup3(fresh.get(), kept.get(), O_CLOEXEC) >= 0;
  kept = std::move(fresh);
  return true;
}

// Returns TLS options that take their certificates from `files`. Newer versions
// of gRPC have deprecated the only API that older ones offer for this. The
// function is a template so that the branch for the other version is not
// compiled.
template <typename Options = grpc::experimental::TlsServerCredentialsOptions>
Options MakeTlsOptions(
    const std::shared_ptr<grpc::experimental::CertificateProviderInterface>&
        files,
    bool mutual) {
  if constexpr (requires { Options::Create(files); }) {
    Options options = *Options::Create(files);  // It fails only for null.
    if (mutual) options.set_root_certificate_provider(files);
    return options;
  } else {
    Options options(files);
    options.watch_identity_key_cert_pairs();
    if (mutual) options.watch_root_certs();
    return options;
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<ServerTls>> ServerTls::Load(Files files) {
  std::shared_ptr<ServerTls> tls(new ServerTls(std::move(files)));
  DROVER_RETURN_IF_ERROR(tls->Refresh());
  return tls;
}

absl::Status ServerTls::Refresh() {
  DROVER_ASSIGN_OR_RETURN(const std::string certificate,
                          ReadSecretFile(files_.certificate));
  DROVER_ASSIGN_OR_RETURN(const std::string key, ReadSecretFile(files_.key));
  DROVER_ASSIGN_OR_RETURN(const std::string client_ca,
                          ReadSecretFile(files_.client_ca));
  const std::string identity = certificate + "\n" + key;
  if (identity + client_ca == loaded_text_) return absl::OkStatus();
  DROVER_RETURN_IF_ERROR(
      CheckTlsFiles(files_.certificate, files_.key, files_.client_ca));

  Descriptor identity_file(memfd_create("identity", MFD_CLOEXEC));
  Descriptor client_ca_file(memfd_create("authorities", MFD_CLOEXEC));
  if (!WriteText(identity_file, identity) ||
      !WriteText(client_ca_file, client_ca))
    return absl::ErrnoToStatus(errno, "cannot copy the TLS files");
  // The check above read the files anew, and they may have changed since they
  // were copied. So the copies are checked too.
  if (!CheckTlsFiles(PathOf(identity_file), PathOf(identity_file),
                     files_.client_ca.empty() ? "" : PathOf(client_ca_file))
           .ok())
    return absl::UnavailableError("the TLS files changed while they were read");
  if (!ReplaceFile(identity_, std::move(identity_file)) ||
      !ReplaceFile(client_ca_, std::move(client_ca_file)))
    return absl::ErrnoToStatus(errno, "cannot copy the TLS files");
  loaded_text_ = identity + client_ca;
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials> ServerTls::credentials() const {
  const bool mutual = !files_.client_ca.empty();
  grpc::experimental::TlsServerCredentialsOptions options = MakeTlsOptions(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          PathOf(identity_), PathOf(identity_),
          mutual ? PathOf(client_ca_) : "", /*refresh_interval_sec=*/1),
      mutual);
  options.set_cert_request_type(
      mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
             : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  return grpc::experimental::TlsServerCredentials(options);
}

}  // namespace drover
