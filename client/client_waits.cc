// Implements Client::WaitForAll and Client::WaitForAny, which split a wait for
// more jobs than one call may name.

#include <algorithm>
#include <future>
#include <type_traits>

#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/base/time.h"
#include "client/base/wait_rule.h"
#include "client/parts.h"
#include "client/session.h"
#include "drover/client.h"

namespace drover::client {
namespace {

// The server answers a wait at its timeout, unless the server is frozen.
constexpr std::chrono::seconds kTimeToAnswer{5};

// Makes one wait RPC. Each retry asks for only the time that is left.
template <typename Request, typename Response>
absl::StatusOr<Response> WaitForPart(const Session& session,
                                     UnaryRpc<Request, Response> rpc,
                                     std::span<const JobId> ids,
                                     const WaitOptions& options,
                                     Deadline deadline,
                                     const std::stop_token& stop) {
  Request request;
  request.mutable_job_ids()->Add(ids.begin(), ids.end());
  request.set_return_on_stuck(options.return_on_stuck);
  request.set_return_on_failure(options.return_on_failure);
  absl::StatusOr<Response> response;
  const auto call = [&] {
    Transport::Timeout call_timeout;
    if (deadline) {
      const auto left =
          std::max<std::chrono::nanoseconds>(*deadline - Clock::now(), {});
      *request.mutable_timeout() = ToProto(std::chrono::ceil<Duration>(left));
      call_timeout = left + kTimeToAnswer;
    }
    response = session.transport().Call(rpc, request, stop, call_timeout);
    if (deadline && absl::IsDeadlineExceeded(response.status())) {
      return absl::DeadlineExceededError(
          "the timeout passed, and the server does not answer");
    }
    return response.status();
  };
  DROVER_RETURN_IF_ERROR(
      session.Retry(Session::Lifetime::kLong, stop, call, deadline));
  return response;
}

void CountJobs(const v1::WaitForAllResponse& response, WaitCounts& counts) {
  for (const v1::JobStatus& job : response.jobs()) counts.Add(job.state());
}

void CountJobs(const v1::WaitForAnyResponse& response, WaitCounts& counts) {
  for (const v1::JobStatus& job : response.finished()) counts.Add(job.state());
  counts.Add(v1::Job::STUCK, response.stuck_size());
}

// Waits on all parts of `ids` at once, with a thread for each. When one part
// ends the whole wait, the others are cancelled and asked for their current
// states.
template <typename Request, typename Response>
absl::StatusOr<Response> Wait(const Session& session,
                              UnaryRpc<Request, Response> rpc,
                              std::span<const JobId> ids,
                              const WaitOptions& options,
                              const std::stop_token& stop) {
  const Deadline deadline = DeadlineAfter(options.timeout);
  const auto wait = [&](std::span<const JobId> part, Deadline until,
                        const std::stop_token& token) {
    return WaitForPart(session, rpc, part, options, until, token);
  };
  if (ids.size() <= kMaxIdsPerCall) return wait(ids, deadline, stop);

  const std::vector<JobId> distinct = DistinctIds(ids);
  const auto parts = SplitIds(distinct);
  const WaitRule rule{.any = std::is_same_v<Request, v1::WaitForAnyRequest>,
                      .return_on_stuck = options.return_on_stuck,
                      .return_on_failure = options.return_on_failure};
  // A part that returns for any other reason than this ends the whole wait.
  const auto keeps_waiting = rule.any ? v1::Wait::TIMEOUT : v1::Wait::FINISHED;
  std::stop_source stop_parts;
  const std::stop_callback forward(stop, [&] { stop_parts.request_stop(); });
  std::vector<std::future<absl::StatusOr<Response>>> answers;
  answers.reserve(parts.size());
  for (const auto part : parts) {
    answers.push_back(std::async(std::launch::async, [&, part] {
      auto answer = wait(part, deadline, stop_parts.get_token());
      if (!answer.ok() || answer->reason() != keeps_waiting)
        stop_parts.request_stop();
      return answer;
    }));
  }

  Response all;
  for (size_t i = 0; i < parts.size(); ++i) {
    absl::StatusOr<Response> answer = answers[i].get();
    if (absl::IsCancelled(answer.status())) {
      answer = wait(parts[i], Clock::now(), stop);
    }
    if (!answer.ok()) return answer;
    all.MergeFrom(*answer);
  }
  WaitCounts counts{.total = std::ssize(distinct)};
  CountJobs(all, counts);
  all.set_reason(rule.ReasonToReturn(counts).value_or(v1::Wait::TIMEOUT));
  return all;
}

}  // namespace

absl::StatusOr<v1::WaitForAllResponse> Client::WaitForAll(
    std::span<const JobId> ids, const WaitOptions& options,
    const std::stop_token& stop) const {
  auto response = Wait(*session_, &Stub::WaitForAll, ids, options, stop);
  if (response.ok()) {
    response->set_all_finished(std::ranges::all_of(response->jobs(), IsFinished,
                                                   &v1::JobStatus::state));
  }
  return response;
}

absl::StatusOr<v1::WaitForAnyResponse> Client::WaitForAny(
    std::span<const JobId> ids, const WaitOptions& options,
    const std::stop_token& stop) const {
  return Wait(*session_, &Stub::WaitForAny, ids, options, stop);
}

}  // namespace drover::client
