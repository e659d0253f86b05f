// The server's structured log. A background thread writes it to standard error.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <variant>

namespace drover {

enum class LogLevel { kDebug, kInfo, kWarn, kError };
enum class LogFormat { kText, kJson };

struct LogField {
  const char* key;
  // Text may contain any bytes. It is escaped, so that each call logs one line.
  std::variant<std::string_view, int64_t> value;
};

// Call this before any other thread logs. The defaults are kText and kInfo.
void ConfigureLog(LogFormat format, LogLevel level);

bool IsLogged(LogLevel level);

// Thread-safe, and never blocks. If standard error is stuck, up to 8,192 lines
// are queued, and then the oldest are dropped.
void Log(LogLevel level, const char* message,
         std::initializer_list<LogField> fields = {});

// Waits up to a second for the queued lines to be written, and returns whether
// they were.
bool FlushLog();

}  // namespace drover
