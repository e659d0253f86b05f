// Lets a test keep a store that it starts a master on. A master owns and closes
// the store that it is given, so it is given a wrapper.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "server/store/store.h"

namespace drover {

// Forwards the calls that the memory store and the tests' fake stores
// implement. `store` must outlive the wrapper.
class BorrowedStore final : public Store {
 public:
  explicit BorrowedStore(Store& store) : store_(store) {}

  absl::StatusOr<StoreHead> BeginEpoch() override {
    return store_.BeginEpoch();
  }
  absl::Status Write(Rows rows) override {
    return store_.Write(std::move(rows));
  }
  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    return store_.Read();
  }
  bool MayHaveRequest(std::string_view id) const override {
    return store_.MayHaveRequest(id);
  }

 private:
  Store& store_;
};

inline std::unique_ptr<Store> Borrow(Store& store) {
  return std::make_unique<BorrowedStore>(store);
}

}  // namespace drover
