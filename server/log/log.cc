#include "server/log/log.h"

#include <spdlog/async.h>
#include <spdlog/async_logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <chrono>
#include <memory>
#include <semaphore>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/base/text.h"

namespace drover {
namespace {

constexpr size_t kQueuedLines = 8192;
constexpr size_t kMaxValueBytes = 4096;
constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info,
                                spdlog::level::warn, spdlog::level::err};

// A sink that writes nothing. It signals when a flush has passed through the
// queue, which means that all earlier lines have been written.
class FlushSignal final : public spdlog::sinks::sink {
 public:
  void log(const spdlog::details::log_msg& /*line*/) override {}
  void flush() override { flushed.release(); }
  void set_pattern(const std::string& /*pattern*/) override {}
  void set_formatter(
      std::unique_ptr<spdlog::formatter> /*formatter*/) override {}

  std::counting_semaphore<> flushed{0};
};

struct Logger {
  Logger() { Configure(LogFormat::kText, LogLevel::kInfo); }

  void Configure(LogFormat new_format, LogLevel level) {
    format = new_format;
    lines->set_level(kLevels[static_cast<size_t>(level)]);
    lines->set_pattern(
        format == LogFormat::kJson
            ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
            : "%Y-%m-%dT%H:%M:%S.%eZ %l %v",
        spdlog::pattern_time_type::utc);
  }

  LogFormat format = LogFormat::kText;
  std::shared_ptr<spdlog::details::thread_pool> writer =
      std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
  std::shared_ptr<FlushSignal> signal = std::make_shared<FlushSignal>();
  std::shared_ptr<spdlog::async_logger> lines =
      std::make_shared<spdlog::async_logger>(
          "",
          spdlog::sinks_init_list{
              std::make_shared<spdlog::sinks::stderr_sink_mt>(), signal},
          writer, spdlog::async_overflow_policy::overrun_oldest);
};

// It is never destroyed, because threads in limbo may log after main returns.
Logger& TheLogger() {
  static auto* const logger = new Logger;
  return *logger;
}

std::string Render(const LogField& field, bool always_quote) {
  if (const auto* number = std::get_if<int64_t>(&field.value))
    return absl::StrCat(*number);
  std::string text =
      Printable(std::get<std::string_view>(field.value), kMaxValueBytes);
  if (!always_quote && !text.empty() &&
      text.find_first_of(" \"=\\") == std::string::npos)
    return text;
  return absl::StrCat(
      "\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

}  // namespace

void ConfigureLog(LogFormat format, LogLevel level) {
  TheLogger().Configure(format, level);
}

bool IsLogged(LogLevel level) {
  return TheLogger().lines->should_log(kLevels[static_cast<size_t>(level)]);
}

void Log(LogLevel level, const char* message,
         std::initializer_list<LogField> fields) {
  if (!IsLogged(level)) return;
  const bool json = TheLogger().format == LogFormat::kJson;
  std::string line =
      json ? absl::StrCat("\"message\":",
                          Render({"", message}, /*always_quote=*/true))
           : message;
  for (const LogField& field : fields) {
    absl::StrAppend(&line, json ? ",\"" : " ", field.key, json ? "\":" : "=",
                    Render(field, json));
  }
  TheLogger().lines->log(kLevels[static_cast<size_t>(level)],
                         spdlog::string_view_t(line));
}

bool FlushLog() {
  // A flush that timed out may have signalled since.
  while (TheLogger().signal->flushed.try_acquire()) continue;
  TheLogger().lines->flush();
  return TheLogger().signal->flushed.try_acquire_for(std::chrono::seconds(1));
}

}  // namespace drover
