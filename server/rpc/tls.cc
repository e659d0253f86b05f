#include "server/rpc/tls.h"

#include <fcntl.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/base/status_macros.h"
#include "client/connection/secret_files.h"

namespace drover {
namespace {

std::string PathOf(int descriptor) {
  return "/proc/self/fd/" + std::to_string(descriptor);
}

bool WriteText(int descriptor, const std::string& text) {
  return descriptor >= 0 &&
         write(descriptor, text.data(), text.size()) == std::ssize(text);
}

bool CopyDescriptor(int& kept, int fresh) {
  const int copy = kept < 0 ? fcntl(fresh, F_DUPFD_CLOEXEC, 0)
                            : dup3(fresh, kept, O_CLOEXEC);
  if (copy >= 0) kept = copy;
  return copy >= 0;
}

// Newer versions of gRPC take a provider for each kind of certificate, and have
// deprecated the only way that older ones offer. This is a template so that the
// other way is not compiled.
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

ServerTls::~ServerTls() {
  close(identity_);
  close(client_ca_);
}

absl::Status ServerTls::Refresh() {
  DROVER_ASSIGN_OR_RETURN(const std::string certificate,
                          ReadSecretFile(files_.certificate));
  DROVER_ASSIGN_OR_RETURN(const std::string key, ReadSecretFile(files_.key));
  DROVER_ASSIGN_OR_RETURN(const std::string client_ca,
                          ReadSecretFile(files_.client_ca));
  const std::string both = certificate + "\n" + key;
  if (both + client_ca == loaded_text_) return absl::OkStatus();
  DROVER_RETURN_IF_ERROR(
      CheckTlsFiles(files_.certificate, files_.key, files_.client_ca));

  const int identity_file = memfd_create("identity", MFD_CLOEXEC);
  const int client_ca_file = memfd_create("authorities", MFD_CLOEXEC);
  const absl::Cleanup closer = [=] {
    close(identity_file);
    close(client_ca_file);
  };
  if (!WriteText(identity_file, both) || !WriteText(client_ca_file, client_ca))
    return absl::ErrnoToStatus(errno, "cannot copy the TLS files");
  if (!CheckTlsFiles(PathOf(identity_file), PathOf(identity_file),
                     files_.client_ca.empty() ? "" : PathOf(client_ca_file))
           .ok())
    return absl::UnavailableError("the TLS files changed while they were read");
  if (!CopyDescriptor(identity_, identity_file) ||
      !CopyDescriptor(client_ca_, client_ca_file))
    return absl::ErrnoToStatus(errno, "cannot copy the TLS files");
  loaded_text_ = both + client_ca;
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
