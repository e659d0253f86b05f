// Structured logs on standard error.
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
  // Any bytes: they are escaped, so that one call is always one line.
  std::variant<std::string_view, int64_t> value;
};

// Call it before any thread logs. Until then: text, from kInfo.
void ConfigureLog(LogFormat format, LogLevel level);

bool IsLogged(LogLevel level);

// Thread-safe, and never blocks: if standard error is stuck, the oldest of
// 8,192 lines is dropped.
void Log(LogLevel level, const char* message,
         std::initializer_list<LogField> fields = {});

// Waits, for a second at most, until what was logged has been written. False if
// it has not.
bool FlushLog();

}  // namespace drover
