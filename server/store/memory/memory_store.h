// A store that keeps its rows in memory, and loses them when the process ends.
#pragma once

#include <memory>

#include "server/store/store.h"

namespace drover {

std::unique_ptr<Store> MakeMemoryStore();

}  // namespace drover
