// A job's kind is its task, or its program in its queue. Run times are learned
// for each kind, and hangs that have no other cause count against it.
#pragma once

#include <string>
#include <string_view>

#include "server/model/job_class.h"

namespace drover {

// Returns "task:NAME" or "program:QUEUE/NAME", which is also a resource's name.
std::string KindOf(const JobClass& job_class);
bool IsKind(std::string_view resource);

}  // namespace drover
