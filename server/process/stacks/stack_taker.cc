#include "server/process/stacks/stack_taker.h"

namespace drover::process {

StackTaker NewStackTaker(std::shared_ptr<Launcher> /*launcher*/) { return {}; }

}  // namespace drover::process
