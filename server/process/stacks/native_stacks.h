// Takes native stacks, by running the unwinder (see unwinder_main.h).
#pragma once

#include "server/process/diagnose/stack.h"
#include "server/process/stacks/tool.h"

namespace drover::process {

struct NativeStacks {
  // A thread that is running has none, as /proc does not give its registers.
  ProcessStacks stacks;
  // The program has Python's interpreter built in.
  bool has_python = false;
};

NativeStacks TakeNativeStacks(const ToolRunner& tools,
                              const StackRequest& request);

}  // namespace drover::process
