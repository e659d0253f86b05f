// Turns addresses into functions and source lines, with libdw. Only the
// unwinder process uses it; see unwinder_main.h.
#pragma once

#include <elfutils/libdwfl.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/process/diagnose/stack.h"

namespace drover::process {

// Returns the function that holds `address`, after those that were inlined into
// it there.
std::vector<StackFrame> Symbolize(Dwfl* session, uint64_t address);

// Whether the module whose file is `path` defines `symbol`.
bool Defines(Dwfl* session, const std::string& path, std::string_view symbol);

}  // namespace drover::process
