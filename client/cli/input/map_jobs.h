// Turns the items of `drover map` into jobs.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "client/cli/input/invocation.h"
#include "client/cli/input/item_template.h"
#include "client/cli/input/map_input.h"
#include "drover/v1/work_manager.pb.h"

namespace drover::cli {

// The most items that are scheduled in one call.
inline constexpr int64_t kMapBatchSize = 1'000;

// Checks each item as it is read, and builds the item's job. An item that
// cannot be run safely ends the input. Not thread-safe.
class MapJobs {
 public:
  MapJobs(const JobFlags& flags, ItemTemplate command, MapInput input)
      : flags_(flags), command_(std::move(command)), input_(std::move(input)) {}

  const ItemTemplate& command() const { return command_; }
  MapInput& input() { return input_; }

  // Like MapInput::Take, but checks the items.
  std::vector<Item> Take(size_t most = kMapBatchSize);
  // `item` must have come from Take.
  v1::JobSpec JobFor(const Item& item) const;
  v1::ScheduleRequest RequestFor(const std::vector<Item>& items,
                                 const v1::JobSpec& defaults) const;
  // Rewrites an error from Schedule so that it names the item at fault. The
  // server accepted the first `accepted` of `items` before it failed.
  absl::Status AttributeToItem(const absl::Status& error,
                               const std::vector<Item>& items,
                               size_t accepted) const;

 private:
  // Records the item's --stdout and --stderr files. Fails if an earlier item's
  // job writes to one of them.
  absl::Status ReserveOutputFiles(const Item& item);

  const JobFlags& flags_;
  const ItemTemplate command_;
  MapInput input_;
  // Maps the hash of an output file's name to the position of the item whose
  // job writes the file.
  std::unordered_map<size_t, int64_t> writers_;
};

}  // namespace drover::cli
