#include "server/rpc/library_log.h"

#include <google/protobuf/stubs/common.h>
#include <grpc/support/log.h>
#include <grpcpp/version_info.h>

#include <string>
#include <string_view>

#include "server/log/log.h"

// Protobuf has logged through Abseil since 22, and gRPC since 1.65.
#define DROVER_PROTOBUF_OWN_LOG (GOOGLE_PROTOBUF_VERSION < 4022000)
#define DROVER_GRPC_OWN_LOG \
  (GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65)

#if DROVER_PROTOBUF_OWN_LOG
#include <google/protobuf/stubs/logging.h>
#else
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/internal/globals.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace drover {
namespace {

void LogFromLibrary(bool is_error, std::string_view text) {
  Log(is_error ? LogLevel::kWarn : LogLevel::kDebug, "gRPC says",
      {{"text", std::string(text)}});
}

#if !DROVER_PROTOBUF_OWN_LOG
class LibrarySink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    const bool from_protobuf =
        entry.source_filename().find("google/protobuf") != std::string::npos;
    LogFromLibrary(
        entry.log_severity() >= absl::LogSeverity::kError && !from_protobuf,
        entry.text_message());
  }
};
#endif

}  // namespace

void RouteLibraryLogs() {
#if DROVER_GRPC_OWN_LOG
  gpr_set_log_function([](gpr_log_func_args* line) {
    LogFromLibrary(line->severity == GPR_LOG_SEVERITY_ERROR, line->message);
  });
#endif
  // Protobuf would print an error for each request that is not UTF-8.
#if DROVER_PROTOBUF_OWN_LOG
  google::protobuf::SetLogHandler(nullptr);
#else
  // InitializeLog aborts the process if it is called twice.
  [[maybe_unused]] static const bool routed = [] {
    if (absl::log_internal::IsInitialized()) return false;
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
    absl::AddLogSink(new LibrarySink);
    return true;
  }();
#endif
}

}  // namespace drover
