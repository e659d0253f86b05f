// The TCP listener's TLS.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace grpc {
class ServerCredentials;
}

namespace drover {

// PEM files. With no `certificate` there is no TLS.
struct ServerTls {
  std::filesystem::path certificate;
  std::filesystem::path key;
  // If set, every client needs a certificate that one of these has signed.
  std::filesystem::path client_ca;
};

// Checks the files, and then reads them again every second.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeServerCredentials(
    const ServerTls& tls);

}  // namespace drover
