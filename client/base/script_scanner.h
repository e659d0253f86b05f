// Parses a POSIX or bash script that is marked text (see marks.h), and copies
// it. A listener chooses what replaces each mark, and may rewrite each command.
#pragma once

#include <string_view>

#include "client/base/script_listener.h"

namespace drover {

ScannedScript ScanScript(std::string_view script, ScriptListener& listener);

}  // namespace drover
