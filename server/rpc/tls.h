// The TLS credentials of the TCP listener, which can be renewed while it runs.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"

namespace grpc {
class ServerCredentials;
}

namespace drover {

// gRPC can reload PEM files as they change, but it aborts on an empty one,
// which it may see while a file is being rewritten. So gRPC is given the paths
// of in-memory copies, which are validated first and replaced atomically.
class ServerTls {
 public:
  struct Files {
    std::filesystem::path certificate;
    std::filesystem::path key;
    // If set, every client needs a certificate signed by an authority in this
    // file.
    std::filesystem::path client_ca;
  };

  static absl::StatusOr<std::shared_ptr<ServerTls>> Load(Files files);

  // Reads the files again. After an error the old contents stay in use. Only
  // one thread may call this at a time.
  absl::Status Refresh();

  // This object must outlive the server that uses the credentials.
  std::shared_ptr<grpc::ServerCredentials> credentials() const;

 private:
  explicit ServerTls(Files files) : files_(std::move(files)) {}

  const Files files_;
  // The in-memory copies. gRPC opens them by number, so their numbers never
  // change. `identity_` holds the certificate and the key.
  Descriptor identity_;
  Descriptor client_ca_;
  // The contents of the files when they were last copied.
  std::string loaded_text_;
};

}  // namespace drover
