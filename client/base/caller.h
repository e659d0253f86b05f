// The names by which a job finds the server that runs it, and says who it is.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace drover {

// A worker sets this to "INSTANCE:JOB:TICKET", which names the attempt.
inline constexpr char kCallerVariable[] = "DROVER_CALLER";
// A client sends that value with each call, under this name.
inline constexpr char kCallerHeader[] = "drover-caller";
// A worker sets this to the address at which it reaches the job's master.
inline constexpr char kJobServerVariable[] = "DROVER_JOB_SERVER";

// Whether the text is short and plain enough to be sent as that header.
inline bool MayBeCaller(std::string_view text) {
  constexpr size_t kMaxBytes = 512;
  return !text.empty() && text.size() <= kMaxBytes &&
         std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

}  // namespace drover
