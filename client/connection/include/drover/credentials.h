// How a client or a worker proves itself to a server over TCP, and checks that
// it is the right one.
#pragma once

#include <filesystem>
#include <string>

namespace drover {

// What is left empty is taken from the variable named beside it. A Unix socket
// needs none of this, and ignores it.
struct Credentials {
  // A bearer token, or a file whose first token is used. $DROVER_TOKEN, else
  // $DROVER_TOKEN_FILE.
  std::string token;
  std::filesystem::path token_file;

  // Use TLS, trusting the system's authorities. Each field below implies it.
  bool tls = false;  // $DROVER_TLS, unless it is 0, false, no or off.
  // PEM files: the authorities to trust instead, and a certificate with its
  // key, for a server that asks for one.
  std::filesystem::path tls_ca;    // $DROVER_TLS_CA
  std::filesystem::path tls_cert;  // $DROVER_TLS_CERT
  std::filesystem::path tls_key;   // $DROVER_TLS_KEY
  // The name in the server's certificate, if it is not the address's host.
  std::string tls_server_name;  // $DROVER_TLS_SERVER_NAME

  bool operator==(const Credentials&) const = default;
};

}  // namespace drover
