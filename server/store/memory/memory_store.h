// A store that keeps its rows in memory, so they are lost when the process
// ends.
#pragma once

#include <memory>

#include "server/store/store.h"

namespace drover {

std::unique_ptr<Store> MakeMemoryStore();

}  // namespace drover
