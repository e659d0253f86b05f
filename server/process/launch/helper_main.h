// The code that runs inside a helper process. It starts one command at a time,
// supervises it, and keeps its output and result for the server. As in the
// zygote, it may not rely on static initialisers (see zygote_main.h).
#pragma once

#include <cstddef>
#include <string>

#include "client/base/descriptor.h"

namespace drover::process {

// The zygote's environment has this variable, with room for a value of
// kMaxCallerBytes. A helper shows its command's value there, so the server can
// tell a caller's job even if all of the job has cleared its environment.
inline constexpr char kCallerPrefix[] = "DROVER_CALLER=";
inline constexpr size_t kMaxCallerBytes = 96;
void ShowCaller(const char* value);

// Runs the commands that arrive on `socket`, and returns when no server needs
// it any longer. `lock` is open on `lock_file`, unless that is empty. Every
// signal must be blocked and have its default disposition, and descriptor 0
// must be /dev/null.
void HelperMain(Descriptor socket, const std::string& lock_file,
                Descriptor lock);

}  // namespace drover::process
