// A store that lasts as long as its process.
#pragma once

#include <memory>

#include "server/store/store.h"

namespace drover {

std::unique_ptr<Store> MakeMemoryStore();

}  // namespace drover
