// Submits a task at the times of a schedule.
#pragma once

#include <optional>
#include <string>

#include "server/feeds/blocking_master_client.h"
#include "server/feeds/options.h"

namespace drover::feeds {

// Not thread-safe.
class CronFeed {
 public:
  CronFeed(std::string name, CronOptions options, BlockingMasterClient master);

  // Does what is due at `now`. After an error it can be called again.
  absl::Status Advance(absl::Time now);

  const v1::Feed& status() const { return status_; }

 private:
  absl::Status Load(absl::Time now);
  absl::Status SubmitRun(absl::Time now);
  SavedStateWrite SavedStateAt(absl::Time handled_until) const;
  void SetHandled(absl::Time until);

  const CronOptions options_;
  const BlockingMasterClient master_;
  const std::string key_;
  v1::Feed status_;
  std::optional<absl::Time> first_advance_;
  // Not set until the store has said, and again after a write of unknown fate.
  std::optional<absl::Time> handled_until_;
  absl::Time next_;
};

}  // namespace drover::feeds
