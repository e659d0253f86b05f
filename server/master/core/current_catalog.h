// Holds the catalog that is in force, and tells the scheduler when it changes.
#pragma once

#include <memory>
#include <utility>

#include "client/base/mutex.h"
#include "server/master/core/input_queue.h"
#include "server/model/catalog.h"

namespace drover {

// Thread-safe. It has its own lock so that reading the catalog never waits for
// a step. Changes are posted under that lock, so the scheduler gets them in
// order.
class CurrentCatalog {
 public:
  CurrentCatalog(InputQueue& inputs, Catalog catalog)
      : inputs_(inputs),
        catalog_(std::make_shared<const Catalog>(std::move(catalog))) {}

  std::shared_ptr<const Catalog> Get() const {
    const MutexLock lock(mutex_);
    return catalog_;
  }

  // Replaces everything but the encryption keys.
  void SetRules(Catalog catalog) {
    const MutexLock lock(mutex_);
    catalog.keys = catalog_->keys;
    Replace(std::move(catalog));
  }

  void SetKeys(const Keyring& keys) {
    const MutexLock lock(mutex_);
    if (keys == catalog_->keys) return;
    Catalog catalog = *catalog_;
    catalog.keys = keys;
    Replace(std::move(catalog));
  }

  // Posts the catalog to the scheduler although it has not changed.
  void PostAgain() {
    const MutexLock lock(mutex_);
    inputs_.Post({input::Reconfigure{catalog_}});
  }

 private:
  void Replace(Catalog catalog) DROVER_REQUIRES(mutex_) {
    catalog_ = std::make_shared<const Catalog>(std::move(catalog));
    inputs_.Post({input::Reconfigure{catalog_}});
  }

  InputQueue& inputs_;
  mutable Mutex mutex_;
  std::shared_ptr<const Catalog> catalog_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
