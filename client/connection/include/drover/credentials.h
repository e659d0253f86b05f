// The token and TLS settings with which a client or a worker connects to a
// server over TCP.
#pragma once

#include <filesystem>
#include <string>

namespace drover {

// A field that is left empty is taken from the environment variable named
// beside it. A connection over a Unix socket ignores all of them.
struct Credentials {
  // A bearer token, or a file whose first token is used. If both are empty,
  // $DROVER_TOKEN is used, or else $DROVER_TOKEN_FILE.
  std::string token;
  std::filesystem::path token_file;

  // Whether to use TLS, trusting the system's certificate authorities. Setting
  // any field below also turns TLS on.
  bool tls = false;  // $DROVER_TLS, unless it is 0, false, no or off.
  // PEM files: the authorities to trust in place of the system's, and a client
  // certificate with its key, for a server that asks for one.
  std::filesystem::path tls_ca;    // $DROVER_TLS_CA
  std::filesystem::path tls_cert;  // $DROVER_TLS_CERT
  std::filesystem::path tls_key;   // $DROVER_TLS_KEY
  // The name in the server's certificate, if it is not the address's host.
  std::string tls_server_name;  // $DROVER_TLS_SERVER_NAME

  bool operator==(const Credentials&) const = default;
};

}  // namespace drover
