#include "server/feeds/cron/cron_feed.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/feeds/record.pb.h"

namespace drover::feeds {
namespace {

// Without catch_up, a run that is later than this is skipped.
constexpr absl::Duration kMaxLateness = absl::Minutes(1);
// If the clock goes back by more than this, the schedule follows the new time
// instead of waiting for the old one.
constexpr absl::Duration kMaxClockSetback = absl::Hours(3);

}  // namespace

CronFeed::CronFeed(std::string name, CronOptions options,
                   BlockingMasterClient master)
    : options_(std::move(options)),
      master_(master),
      key_(absl::StrCat("cron\n", name, "\n")) {
  status_.set_name(std::move(name));
  status_.set_kind(v1::Feed::CRON);
  status_.set_source(
      absl::StrCat(options_.schedule.text(), " (", options_.zone.name, ")"));
  status_.set_task(options_.task);
}

SavedStateWrite CronFeed::SavedStateAt(absl::Time handled_until) const {
  record::Cron record;
  record.set_source(status_.source());
  record.set_handled_until_us(absl::ToUnixMicros(handled_until));
  return {.key = key_, .value = record.SerializeAsString()};
}

void CronFeed::SetHandled(absl::Time until) {
  handled_until_ = until;
  next_run_ = options_.schedule.Next(until, options_.zone.rules);
  status_.mutable_next_run_time()->set_seconds(absl::ToUnixSeconds(next_run_));
}

absl::Status CronFeed::Load(absl::Time now) {
  DROVER_ASSIGN_OR_RETURN(const auto saved_states, master_.Read(key_));
  record::Cron record;
  if (saved_states.empty() ||
      !record.ParseFromString(saved_states[0].value()) ||
      record.source() != status_.source()) {
    DROVER_RETURN_IF_ERROR(master_.Write({SavedStateAt(now)}));
    SetHandled(now);
    return absl::OkStatus();
  }
  const absl::Time stored = absl::FromUnixMicros(record.handled_until_us());
  // Without catch_up, the runs from before this feed started are skipped.
  SetHandled(options_.catch_up ? stored : std::max(stored, *first_advance_));
  return absl::OkStatus();
}

absl::Status CronFeed::SubmitRun(absl::Time now) {
  v1::ScheduleRequest request;
  v1::JobSpec& job = *request.add_jobs();
  job.mutable_task()->set_name(options_.task);
  job.mutable_task()->mutable_args()->Add(options_.args.begin(),
                                          options_.args.end());
  // The unique key makes the master skip this run if the last is unfinished.
  job.set_unique_key("drover.cron/" + status_.name());
  handled_until_.reset();
  DROVER_ASSIGN_OR_RETURN(
      const v1::ScheduleResponse response,
      master_.Submit(status_.name(), std::move(request), {SavedStateAt(now)}));
  SetHandled(now);
  status_.set_last_job_id(response.job_ids(0));
  status_.set_problem(response.duplicate_indexes().empty()
                          ? ""
                          : absl::StrCat("a run was skipped, as job ",
                                         response.job_ids(0),
                                         " had not ended"));
  return absl::OkStatus();
}

absl::Status CronFeed::Advance(absl::Time now) {
  if (!first_advance_) first_advance_ = now;
  if (!handled_until_) DROVER_RETURN_IF_ERROR(Load(now));
  if (*handled_until_ - now > kMaxClockSetback) SetHandled(now);
  if (!options_.catch_up && now - next_run_ > kMaxLateness) {
    SetHandled(now - kMaxLateness);
  }
  return now < next_run_ ? absl::OkStatus() : SubmitRun(now);
}

}  // namespace drover::feeds
