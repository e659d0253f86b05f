// A feed that submits a job at each time of a cron schedule.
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

  // Submits a job if one is due at `now`. It may be called again after an
  // error.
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
  // Every run up to this time has been submitted or skipped. It is empty until
  // it has been loaded from the store, and again after a failed submit, which
  // may or may not have been committed.
  std::optional<absl::Time> handled_until_;
  absl::Time next_run_;
};

}  // namespace drover::feeds
