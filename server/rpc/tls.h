// The TCP listener's TLS.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class ServerCredentials;
}

namespace drover {

// gRPC follows PEM files as they change, but aborts if it finds one empty, as
// it may while one is written. So it follows copies in memory, which change at
// once and only to what has been checked.
class ServerTls {
 public:
  struct Files {
    std::filesystem::path certificate;
    std::filesystem::path key;
    // If set, every client needs a certificate that one of these has signed.
    std::filesystem::path client_ca;
  };

  static absl::StatusOr<std::shared_ptr<ServerTls>> Load(Files files);
  ServerTls(const ServerTls&) = delete;
  ServerTls& operator=(const ServerTls&) = delete;
  ~ServerTls();

  // Reads the files again. After an error the old ones stay in use. For one
  // thread at a time.
  absl::Status Refresh();

  // This object must outlive the server that uses them.
  std::shared_ptr<grpc::ServerCredentials> credentials() const;

 private:
  explicit ServerTls(Files files) : files_(std::move(files)) {}

  const Files files_;
  // Descriptors, which keep their numbers. The first has the key too.
  int identity_ = -1;
  int client_ca_ = -1;
  std::string loaded_text_;
};

}  // namespace drover
