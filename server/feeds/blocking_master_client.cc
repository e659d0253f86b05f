#include "server/feeds/blocking_master_client.h"

#include <algorithm>
#include <future>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/feeds/options.h"

namespace drover::feeds {
namespace {

// How much of each output stream ErrorText includes.
constexpr int64_t kErrorTextBytes = int64_t{64} << 10;
constexpr size_t kSavedStatesPerWrite = 10'000;

// Invokes `call` with a callback, and blocks until that gets the result.
template <typename T, typename Call>
absl::StatusOr<T> Await(const Call& call) {
  const auto answer = std::make_shared<std::promise<absl::StatusOr<T>>>();
  auto future = answer->get_future();
  call([answer](absl::StatusOr<T> value) {
    answer->set_value(std::move(value));
  });
  return future.get();
}

}  // namespace

absl::StatusOr<std::vector<SavedState>> BlockingMasterClient::Read(
    const std::string& key_prefix) const {
  return master_.ReadSavedStates(key_prefix);
}

absl::Status BlockingMasterClient::Write(
    std::vector<SavedStateWrite> saved_states) const {
  for (std::span rest(saved_states); !rest.empty();) {
    const auto part = rest.first(std::min(rest.size(), kSavedStatesPerWrite));
    rest = rest.subspan(part.size());
    const auto write = [&](auto done) {
      master_.WriteSavedStates({std::make_move_iterator(part.begin()),
                                std::make_move_iterator(part.end())},
                               std::move(done));
    };
    DROVER_RETURN_IF_ERROR(Await<std::monostate>(write).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::ScheduleResponse> BlockingMasterClient::Submit(
    const std::string& feed, v1::ScheduleRequest request,
    std::vector<SavedStateWrite> saved_states) const {
  (*request.mutable_defaults()->mutable_labels())[kFeedLabel] = feed;
  return Await<v1::ScheduleResponse>([&](auto done) {
    master_.ScheduleWithSavedStates(request, std::move(saved_states),
                                    std::move(done));
  });
}

absl::Status BlockingMasterClient::Cancel(std::span<const JobId> ids) const {
  v1::CancelRequest request;
  for (const JobId id : ids) request.add_job_ids(id.value());
  return Await<v1::CancelResponse>(
             [&](auto done) { master_.Cancel(request, std::move(done)); })
      .status();
}

// A WaitForAll with a zero timeout reads the states. The call fails if any job
// has been removed, so the list is then halved until those jobs are isolated.
absl::StatusOr<std::map<JobId, v1::Job::State>> BlockingMasterClient::StatesOf(
    std::span<const JobId> ids) const {
  std::map<JobId, v1::Job::State> states;
  if (ids.empty()) return states;
  if (std::ssize(ids) <= kMaxIdsPerCall) {
    v1::WaitForAllRequest request;
    request.mutable_timeout();
    for (const JobId id : ids) request.add_job_ids(id.value());
    const auto response = Await<v1::WaitForAllResponse>(
        [&](auto done) { master_.WaitForAll(request, std::move(done)); });
    if (response.ok()) {
      for (const v1::JobStatus& job : response->jobs())
        states.emplace_hint(states.end(), job.id(), job.state());
      return states;
    }
    if (!absl::IsNotFound(response.status())) return response.status();
    if (ids.size() == 1) return states;
  }
  DROVER_ASSIGN_OR_RETURN(states, StatesOf(ids.first(ids.size() / 2)));
  DROVER_ASSIGN_OR_RETURN(auto rest, StatesOf(ids.subspan(ids.size() / 2)));
  states.merge(rest);
  return states;
}

absl::StatusOr<v1::Job> BlockingMasterClient::Get(JobId id) const {
  v1::GetJobRequest request;
  request.set_id(id.value());
  return Await<v1::Job>(
      [&](auto done) { master_.GetJob(request, std::move(done)); });
}

absl::StatusOr<std::string> BlockingMasterClient::ErrorText(JobId id) const {
  using Piece = v1::ReadOutputResponse;
  DROVER_ASSIGN_OR_RETURN(const v1::Job job, Get(id));
  std::string text = absl::StrCat(
      "job ", id.value(), " (task ", job.spec().task().name(), ") failed at ",
      absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                       absl::FromUnixSeconds(job.update_time().seconds()),
                       absl::UTCTimeZone()),
      ": ", job.failure().message(), " (",
      v1::Failure::Reason_Name(job.failure().reason()), ")\n");
  if (job.has_diagnosis()) {
    absl::StrAppend(&text, "when it was stuck: ", job.diagnosis().summary(),
                    "\n");
  }
  const v1::Result& result = job.result();
  if (result.stdout_bytes() + result.stderr_bytes() == 0) return text;

  v1::ReadOutputRequest request;
  request.set_job_id(id.value());
  request.set_stdout_offset(
      std::max<int64_t>(result.stdout_bytes() - kErrorTextBytes, 0));
  request.set_stderr_offset(
      std::max<int64_t>(result.stderr_bytes() - kErrorTextBytes, 0));
  const auto stream = master_.ReadOutput(request);
  const absl::Cleanup cancel = [&stream] { stream->Cancel(); };
  std::map<Piece::Stream, std::string> tails;
  while (true) {
    DROVER_ASSIGN_OR_RETURN(const std::optional<Piece> piece,
                            Await<std::optional<Piece>>([&](auto done) {
                              stream->Next(std::move(done));
                            }));
    if (!piece) break;
    if (!piece->data().empty()) tails[piece->stream()] += piece->data();
  }
  for (const auto& [which, tail] : tails) {
    absl::StrAppend(&text, "\nthe end of its standard ",
                    which == Piece::STDOUT ? "output:\n" : "error:\n", tail,
                    tail.ends_with('\n') ? "" : "\n");
  }
  return text;
}

}  // namespace drover::feeds
