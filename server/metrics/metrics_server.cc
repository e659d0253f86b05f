#include "server/metrics/metrics_server.h"

#include <civetweb.h>

#include <array>
#include <chrono>
#include <future>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace drover {
namespace {

constexpr int kOk = 200;
constexpr int kNotFound = 404;
constexpr int kUnavailable = 503;

std::pair<int, std::string> Answer(std::string_view path,
                                   const MetricsServer::Sources& sources) {
  if (path == "/metrics") return {kOk, Expose(sources.metrics())};
  if (path != "/healthz" && path != "/readyz")
    return {kNotFound, "try /metrics, /healthz or /readyz\n"};
  const absl::Status status =
      path == "/healthz" ? sources.health() : sources.readiness();
  return status.ok()
             ? std::pair(kOk, std::string("ok\n"))
             : std::pair(kUnavailable, absl::StrCat(status.message(), "\n"));
}

int Serve(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto [code, body] =
      Answer(request.local_uri == nullptr ? "" : request.local_uri,
             *static_cast<const MetricsServer::Sources*>(request.user_data));
  std::string reply = absl::StrCat(
      "HTTP/1.1 ", code, " ", mg_get_response_code_text(connection, code),
      "\r\nContent-Type: text/plain; version=0.0.4; "
      "charset=utf-8\r\nContent-Length: ",
      body.size(), "\r\nConnection: close\r\n\r\n");
  if (std::string_view(request.request_method) != "HEAD") reply += body;
  mg_write(connection, reply.data(), reply.size());
  return code;
}

bool Knock(const std::string& host, int port) {
  std::array<char, 256> error;
  mg_connection* const connection =
      mg_connect_client(host.c_str(), port, 0, error.data(), error.size());
  if (connection != nullptr) mg_close_connection(connection);
  return connection != nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const std::string& address, Sources sources) {
  std::unique_ptr<MetricsServer> server(new MetricsServer(std::move(sources)));
  server->host_ = address.substr(0, address.rfind(':'));
  std::array<const char*, 7> options = {
      "listening_ports",    address.c_str(), "num_threads", "4",
      "request_timeout_ms", "2000",          nullptr};
  const mg_callbacks callbacks{.begin_request = Serve};
  server->http_ = mg_start(&callbacks, &server->sources_, options.data());
  if (server->http_ == nullptr)
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", address));
  return server;
}

MetricsServer::~MetricsServer() {
  if (http_ == nullptr) return;
  const int own_port = port();
  // CivetWeb notices that it should stop when a caller comes, or after 2
  // seconds. With no thread to spare, that is waited for here.
  const std::future<void> stopped =
      std::async(std::launch::async | std::launch::deferred, mg_stop, http_);
  while (stopped.wait_for(std::chrono::milliseconds(2)) ==
             std::future_status::timeout &&
         Knock(host_, own_port)) {
  }
  stopped.wait();
}

int MetricsServer::port() const {
  mg_server_port port{};
  mg_get_server_ports(http_, 1, &port);
  return port.port;
}

}  // namespace drover
