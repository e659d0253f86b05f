// The unwinder is a process that prints the native stacks of another, by libdw.
// It is a process of its own because it parses a job's programs, which may be
// malformed, huge or on a mount that hangs.
//
// Any executable that links this library becomes the unwinder, before main(),
// when it is started with these arguments:
//
//   kUnwinderFlag PID DEAD_MOUNT TID:STACK_POINTER:PROGRAM_COUNTER...
//
// Its standard input is /proc/PID/mem. Under Yama only an ancestor of the
// process may open that, which the worker is and the unwinder is not. It leaves
// alone the files below DEAD_MOUNT, unless that is empty.
//
// It prints one line for each frame, with tabs between the fields:
//
//   TID MODULE FUNCTION FILE LINE
//
// If the program has Python's interpreter built in, the first line is
// kHasPythonLine.
#pragma once

#include <string_view>

namespace drover::process {

extern const char kUnwinderFlag[];
inline constexpr std::string_view kHasPythonLine = "python";

}  // namespace drover::process
