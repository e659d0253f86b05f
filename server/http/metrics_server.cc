#include "server/http/metrics_server.h"

#include <microhttpd.h>
#include <netdb.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace drover {
namespace {

// With several threads, a slow scrape does not delay a health check.
constexpr unsigned kThreads = 4;
// Connections beyond this limit wait to be accepted.
constexpr unsigned kMaxConnections = 32;
constexpr unsigned kIdleSeconds = 2;

std::pair<int, std::string> Answer(std::string_view path,
                                   const MetricsServer::Sources& sources) {
  if (path == "/metrics") return {MHD_HTTP_OK, Expose(sources.metrics())};
  if (path != "/healthz" && path != "/readyz")
    return {MHD_HTTP_NOT_FOUND, "try /metrics, /healthz or /readyz\n"};
  const absl::Status status =
      path == "/healthz" ? sources.health() : sources.readiness();
  if (status.ok()) return {MHD_HTTP_OK, "ok\n"};
  return {MHD_HTTP_SERVICE_UNAVAILABLE, absl::StrCat(status.message(), "\n")};
}

MHD_Result Serve(void* sources, MHD_Connection* connection, const char* path,
                 const char* /*method*/, const char* /*version*/,
                 const char* /*upload*/, size_t* /*upload_size*/,
                 void** /*request_state*/) {
  auto [code, body] =
      Answer(path, *static_cast<const MetricsServer::Sources*>(sources));
  MHD_Response* const response = MHD_create_response_from_buffer(
      body.size(), body.data(), MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) return MHD_NO;
  const absl::Cleanup release = [response] { MHD_destroy_response(response); };
  MHD_add_response_header(response, "Content-Type",
                          "text/plain; version=0.0.4; charset=utf-8");
  MHD_add_response_header(response, "Connection", "close");
  return MHD_queue_response(connection, code, response);
}

// Returns null if it cannot listen on that address.
MHD_Daemon* Listen(const HostPort& address, int family,
                   MetricsServer::Sources* sources) {
  const auto found = address.AddressesToBind(family);
  if (!found.ok()) return nullptr;
  unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
  if (family == AF_INET6) flags |= MHD_USE_DUAL_STACK;
  return MHD_start_daemon(
      flags, /*port=*/0, nullptr, nullptr, Serve, sources, MHD_OPTION_SOCK_ADDR,
      (*found)->ai_addr, MHD_OPTION_THREAD_POOL_SIZE, kThreads,
      MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
      MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const HostPort& address, Sources sources) {
  std::unique_ptr<MetricsServer> server(new MetricsServer(std::move(sources)));
  for (const int family : {AF_INET, AF_INET6}) {
    server->http_ = Listen(address, family, &server->sources_);
    if (server->http_ != nullptr) return server;
  }
  return absl::UnavailableError(
      absl::StrCat("cannot serve metrics on ", address.ToString()));
}

MetricsServer::~MetricsServer() {
  if (http_ != nullptr) MHD_stop_daemon(http_);
}

uint16_t MetricsServer::port() const {
  return MHD_get_daemon_info(http_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

}  // namespace drover
