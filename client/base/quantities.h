// Parses durations, counts and sizes as people write them in flags, the
// configuration and JSON, and formats sizes for people. An error's message
// begins "must be", so that the caller can put the name of the setting before
// it.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace drover {

// Reads a number of seconds, or numbers with units such as "500ms", "1h30m" or
// "7 days". The result is rounded up, and may be at most 100 years.
absl::StatusOr<std::chrono::microseconds> ParseDuration(
    const std::string& text);
// Reads a whole number from `least` to `most`, inclusive.
absl::StatusOr<int> ParseCount(const std::string& text, int least, int most);
// Reads a number of bytes, or a size such as "10GiB". The result is rounded up.
// "GB" is a power of 1,000, and "G", "Gi" and "GiB" are powers of 1,024.
absl::StatusOr<int64_t> ParseSize(const std::string& text);
// Reads an amount of memory as ParseSize does. It must be 0 or at least 1 MB,
// because a small number without a unit is seldom meant as bytes.
absl::StatusOr<int64_t> ParseMemory(const std::string& text);
// Reads a number of CPUs such as "2" or "0.5", or thousandths such as "500m".
absl::StatusOr<double> ParseCpus(const std::string& text);

// For example, "900 B", "512 MiB" or "1.5 GiB".
std::string FormatSize(int64_t bytes);
// For example, "2" or "0.25".
std::string FormatCpus(int64_t millicpus);

}  // namespace drover
