// Implements Client, apart from its waits, which are in client_waits.cc.

#include "drover/client.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/default_address.h"
#include "client/parts.h"
#include "client/session.h"

namespace drover::client {
namespace {

using Lifetime = Session::Lifetime;

// Returns " (REASON)" for a TCP connection that failed. The name, the route or
// a certificate may be at fault, and gRPC tells which only in the status of a
// call. The call fails at once, because the connection has already failed.
std::string DescribeConnectFailure(const Session& session) {
  if (session.is_local()) return "";
  const absl::Status status =
      session.transport().Call(&Stub::ListQueues, {}, {}).status();
  return status.ok() ? "" : absl::StrCat(" (", status.message(), ")");
}

// Refuses a `depends_on_index` that points outside the batch or into a later
// part. It runs before any part is sent, so that no job is accepted.
absl::Status CheckDependencyIndexes(const v1::ScheduleRequest& request) {
  const auto has_indexes = [](const v1::JobSpec& spec) {
    return !spec.depends_on_index().empty();
  };
  if (std::ranges::none_of(request.jobs(), has_indexes))
    return absl::OkStatus();
  for (int i = 0, end = 0; i < request.jobs_size(); ++i) {
    if (i == end) end = EndOfPart(request, i);
    for (const int index : request.jobs(i).depends_on_index()) {
      if (index >= 0 && index < end) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("jobs[", i, "].depends_on_index has ", index,
                       index < 0 || index >= request.jobs_size()
                           ? ", which is not an index in the batch"
                           : ", and the batch is too large for one Schedule; "
                             "put each job after those that it depends on"));
    }
  }
  return absl::OkStatus();
}

// Rewrites `depends_on_index` for a part that follows the jobs in `accepted`.
// An index into those jobs becomes an id, and any other counts from the part.
v1::JobSpec Renumbered(const v1::JobSpec& spec,
                       std::span<const JobId> accepted) {
  const auto begin = static_cast<int>(accepted.size());
  v1::JobSpec renumbered = spec;
  renumbered.clear_depends_on_index();
  for (const int index : spec.depends_on_index()) {
    if (index < begin) {
      renumbered.add_depends_on(accepted[index]);
    } else {
      renumbered.add_depends_on_index(index - begin);
    }
  }
  return renumbered;
}

// Sends the jobs of `whole` that follow those in `accepted`, up to `end`. The
// part borrows the specs from `whole`, and copies only those that it must
// renumber.
absl::StatusOr<v1::ScheduleResponse> SchedulePart(
    Session& session, const v1::ScheduleRequest& whole,
    std::span<const JobId> accepted, int end, const std::stop_token& stop) {
  const auto begin = static_cast<int>(accepted.size());
  std::deque<v1::JobSpec> copies;
  v1::ScheduleRequest part;
  auto& jobs = *part.mutable_jobs();
  const absl::Cleanup release_borrowed = [&jobs] {
    jobs.UnsafeArenaExtractSubrange(0, jobs.size(), nullptr);
  };
  jobs.Reserve(end - begin);
  for (int i = begin; i < end; ++i) {
    const v1::JobSpec& spec = whole.jobs(i);
    jobs.UnsafeArenaAddAllocated(
        begin == 0 || spec.depends_on_index().empty()
            ? const_cast<v1::JobSpec*>(&spec)
            : &copies.emplace_back(Renumbered(spec, accepted)));
  }
  if (whole.has_defaults()) *part.mutable_defaults() = whole.defaults();
  part.set_request_id(whole.request_id().empty()
                          ? session.NextRequestId()
                          : RequestIdOfPart(whole.request_id(), begin));
  return session.Call(&Stub::Schedule, part, stop);
}

// The parts of a batch tend to get the same warnings.
void AddWarnings(const v1::ScheduleResponse& part,
                 std::vector<std::string>& warnings) {
  constexpr size_t kMaxWarnings = 8;
  for (const std::string& warning : part.warnings()) {
    if (warnings.size() < kMaxWarnings &&
        std::ranges::count(warnings, warning) == 0)
      warnings.push_back(warning);
  }
}

// Passes each page to `take` until there are no more or `take` returns false.
template <typename Request, typename Response, typename Take>
absl::Status ForEachPage(const Session& session,
                         UnaryRpc<Request, Response> rpc, Request request,
                         const std::stop_token& stop, const Take& take) {
  do {
    DROVER_ASSIGN_OR_RETURN(const Response page,
                            session.Call(rpc, request, stop));
    if (!take(page)) break;
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

template <typename Request, typename Response>
absl::StatusOr<Response> JoinPages(const Session& session,
                                   UnaryRpc<Request, Response> rpc,
                                   const std::stop_token& stop) {
  Response all;
  const auto merge = [&all](const Response& page) {
    all.MergeFrom(page);
    return true;
  };
  DROVER_RETURN_IF_ERROR(ForEachPage(session, rpc, Request(), stop, merge));
  all.clear_next_page_token();
  return all;
}

// Cancels or reschedules `ids` part by part, and adds up the answers.
template <typename Request, typename Response, typename Send>
absl::StatusOr<Response> ChangeInParts(std::span<const JobId> ids,
                                       const Send& send) {
  const std::vector<JobId> distinct = DistinctIds(ids);
  Response total;
  for (const auto part : SplitIds(distinct)) {
    Request request;
    request.mutable_job_ids()->Add(part.begin(), part.end());
    DROVER_ASSIGN_OR_RETURN(const Response response, send(request));
    total.set_count(total.count() + response.count());
    total.mutable_job_ids()->MergeFrom(response.job_ids());
  }
  return total;
}

absl::StatusOr<v1::RescheduleResponse> RescheduleWithoutRetry(
    const Session& session, const v1::RescheduleRequest& request,
    const std::stop_token& stop) {
  DROVER_RETURN_IF_ERROR(session.AwaitServer(stop));
  return session.transport().Call(&Stub::Reschedule, request, stop);
}

}  // namespace

bool IsFinished(v1::Job::State state) {
  return state == v1::Job::COMPLETED || state == v1::Job::FAILED ||
         state == v1::Job::CANCELLED;
}

Client::Client(std::shared_ptr<Session> session)
    : session_(std::move(session)) {}

absl::StatusOr<Client> Client::Connect(ClientOptions options) {
  const Credentials credentials = WithEnvironment(options.credentials);
  const std::string text =
      options.address.empty() ? DefaultAddress(credentials) : options.address;
  DROVER_ASSIGN_OR_RETURN(Address address, Address::Parse(text));
  DROVER_ASSIGN_OR_RETURN(const Connection connection,
                          Connection::Prepare(address, credentials));

  const bool wait = options.wait_for_server;
  auto session = std::make_shared<Session>(std::move(address),
                                           std::move(options), connection);
  if (wait) {
    DROVER_RETURN_IF_ERROR(session->AwaitServer({}));
  } else if (!session->transport().TryConnect()) {
    return absl::UnavailableError("no server answers at " + text +
                                  DescribeConnectFailure(*session));
  }
  return Client(std::move(session));
}

const std::string& Client::address() const { return session_->address().text; }

bool Client::is_local() const { return session_->is_local(); }

Scheduled<JobId> Client::Schedule(const v1::ScheduleRequest& request,
                                  const std::stop_token& stop) const {
  Scheduled<JobId> scheduled{.status = CheckDependencyIndexes(request)};
  if (!scheduled.status.ok()) return scheduled;
  for (int begin = 0, end = 0; begin < request.jobs_size(); begin = end) {
    end = EndOfPart(request, begin);
    const auto response =
        SchedulePart(*session_, request, scheduled.accepted, end, stop);
    if (!response.ok()) {
      scheduled.status = response.status();
      break;
    }
    if (response->job_ids_size() != end - begin) {
      scheduled.status = absl::AlreadyExistsError(
          "request_id has been used for a batch of another size");
      break;
    }
    scheduled.accepted.insert(scheduled.accepted.end(),
                              response->job_ids().begin(),
                              response->job_ids().end());
    for (const int index : response->duplicate_indexes())
      scheduled.duplicate_indexes.push_back(begin + index);
    AddWarnings(*response, scheduled.warnings);
  }
  return scheduled;
}

absl::Status Client::Watch(v1::WatchRequest request,
                           const Receiver<v1::WatchResponse>& receiver,
                           const std::stop_token& stop) const {
  bool wanted = true;
  const auto watch = [&](v1::WatchRequest part) {
    // The request follows the cursor, so a retry repeats no event.
    const Receiver<v1::WatchResponse> advance = [&](const auto& response) {
      if (!response.cursor().empty()) part.set_cursor(response.cursor());
      return wanted = receiver(response);
    };
    return session_->Retry(Lifetime::kLong, stop, [&] {
      return session_->transport().Stream(&Stub::Watch, part, advance, stop);
    });
  };
  if (request.job_ids().empty()) return watch(std::move(request));
  const std::vector<JobId> ids = DistinctIds(
      {request.job_ids().data(), static_cast<size_t>(request.job_ids_size())});
  for (const auto part : SplitIds(ids)) {
    request.mutable_job_ids()->Assign(part.begin(), part.end());
    DROVER_RETURN_IF_ERROR(watch(request));
    if (!wanted) break;
  }
  return absl::OkStatus();
}

absl::Status Client::ReadOutput(
    v1::ReadOutputRequest request,
    const Receiver<v1::ReadOutputResponse>& receiver,
    const std::stop_token& stop) const {
  bool call_again = false;
  // The request follows the position reached, so a retry repeats no output.
  const Receiver<v1::ReadOutputResponse> advance = [&](const auto& piece) {
    call_again = piece.call_again();
    if (piece.data().empty() && piece.skipped_bytes() == 0) return true;
    if (request.attempt() != 0 && piece.attempt() != request.attempt()) {
      request.clear_stdout_offset();
      request.clear_stderr_offset();
    }
    request.set_attempt(piece.attempt());
    const int64_t end = piece.offset() + std::ssize(piece.data());
    if (piece.stream() == v1::ReadOutputResponse::STDERR) {
      request.set_stderr_offset(end);
    } else {
      request.set_stdout_offset(end);
    }
    return receiver(piece);
  };
  return session_->Retry(Lifetime::kLong, stop, [&] {
    absl::Status status;
    do {
      call_again = false;
      status = session_->transport().Stream(&Stub::ReadOutput, request, advance,
                                            stop);
    } while (status.ok() && call_again);
    return status;
  });
}

absl::Status Client::Backup(const Receiver<v1::BackupResponse>& receiver,
                            const std::stop_token& stop) const {
  bool begun = false;
  const Receiver<v1::BackupResponse> take = [&](const auto& piece) {
    if (piece.data().empty()) return true;
    begun = true;
    return receiver(piece);
  };
  absl::Status sent;
  const absl::Status tried = session_->Retry(Lifetime::kLong, stop, [&] {
    sent = session_->transport().Stream(&Stub::Backup, {}, take, stop);
    // A backup cannot be resumed, so OK ends the retries once it has begun.
    return begun ? absl::OkStatus() : sent;
  });
  return begun ? sent : tried;
}

absl::StatusOr<v1::Job> Client::GetJob(JobId id,
                                       const std::stop_token& stop) const {
  v1::GetJobRequest request;
  request.set_id(id);
  return session_->Call(&Stub::GetJob, request, stop);
}

absl::Status Client::BatchGetJobs(std::span<const JobId> ids,
                                  const Receiver<v1::Job>& receiver,
                                  const std::stop_token& stop) const {
  bool wanted = true;
  const auto take = [&](const v1::BatchGetJobsResponse& page) {
    return wanted = std::ranges::all_of(page.jobs(), std::cref(receiver));
  };
  for (const auto part : SplitIds(ids)) {
    v1::BatchGetJobsRequest request;
    request.mutable_job_ids()->Add(part.begin(), part.end());
    DROVER_RETURN_IF_ERROR(ForEachPage(*session_, &Stub::BatchGetJobs,
                                       std::move(request), stop, take));
    if (!wanted) break;
  }
  return absl::OkStatus();
}

absl::Status Client::ListJobs(v1::ListJobsRequest request,
                              const Receiver<v1::Job>& receiver,
                              const std::stop_token& stop) const {
  const auto take = [&](const v1::ListJobsResponse& page) {
    return std::ranges::all_of(page.jobs(), std::cref(receiver));
  };
  return ForEachPage(*session_, &Stub::ListJobs, std::move(request), stop,
                     take);
}

absl::StatusOr<v1::ExplainJobResponse> Client::ExplainJob(
    JobId id, const std::stop_token& stop) const {
  v1::ExplainJobRequest request;
  request.set_id(id);
  return session_->Call(&Stub::ExplainJob, request, stop);
}

absl::StatusOr<v1::CancelResponse> Client::Cancel(
    std::span<const JobId> ids, const std::stop_token& stop) const {
  return CancelWithSignal(ids, /*signal=*/0, stop);
}

absl::StatusOr<v1::CancelResponse> Client::CancelWithSignal(
    std::span<const JobId> ids, int signal, const std::stop_token& stop) const {
  return ChangeInParts<v1::CancelRequest, v1::CancelResponse>(
      ids, [&](v1::CancelRequest request) {
        request.set_signal(signal);
        return session_->Call(&Stub::Cancel, request, stop);
      });
}

absl::StatusOr<v1::CancelResponse> Client::Cancel(
    const v1::JobFilter& filter, const std::stop_token& stop) const {
  v1::CancelRequest request;
  *request.mutable_filter() = filter;
  return session_->Call(&Stub::Cancel, request, stop);
}

absl::StatusOr<v1::RescheduleResponse> Client::Reschedule(
    std::span<const JobId> ids, const std::stop_token& stop) const {
  return ChangeInParts<v1::RescheduleRequest, v1::RescheduleResponse>(
      ids, [&](const auto& request) {
        return RescheduleWithoutRetry(*session_, request, stop);
      });
}

absl::StatusOr<v1::RescheduleResponse> Client::Reschedule(
    const v1::JobFilter& filter, const std::stop_token& stop) const {
  v1::RescheduleRequest request;
  *request.mutable_filter() = filter;
  return RescheduleWithoutRetry(*session_, request, stop);
}

absl::StatusOr<v1::ListWorkersResponse> Client::ListWorkers(
    const std::stop_token& stop) const {
  return JoinPages(*session_, &Stub::ListWorkers, stop);
}

absl::StatusOr<v1::Worker> Client::DrainWorker(
    const v1::DrainWorkerRequest& request, const std::stop_token& stop) const {
  return session_->Call(&Stub::DrainWorker, request, stop);
}

absl::StatusOr<v1::Worker> Client::ResizeWorker(
    const v1::ResizeWorkerRequest& request, const std::stop_token& stop) const {
  return session_->Call(&Stub::ResizeWorker, request, stop);
}

absl::Status Client::Restart(const std::string& worker,
                             const std::stop_token& stop) const {
  v1::RestartRequest request;
  request.set_worker(worker);
  DROVER_RETURN_IF_ERROR(session_->AwaitServer(stop));
  return session_->transport().Call(&Stub::Restart, request, stop).status();
}

absl::StatusOr<v1::ListQueuesResponse> Client::ListQueues(
    const std::stop_token& stop) const {
  return JoinPages(*session_, &Stub::ListQueues, stop);
}

absl::StatusOr<v1::Queue> Client::PauseQueue(
    const std::string& name, const std::stop_token& stop) const {
  v1::PauseQueueRequest request;
  request.set_name(name);
  return session_->Call(&Stub::PauseQueue, request, stop);
}

absl::StatusOr<v1::Queue> Client::ResumeQueue(
    const std::string& name, const std::stop_token& stop) const {
  v1::ResumeQueueRequest request;
  request.set_name(name);
  return session_->Call(&Stub::ResumeQueue, request, stop);
}

absl::StatusOr<v1::ServerStatus> Client::GetServerStatus(
    const std::stop_token& stop) const {
  return session_->Call(&Stub::GetServerStatus, {}, stop);
}

absl::StatusOr<v1::ListFeedsResponse> Client::ListFeeds(
    const std::stop_token& stop) const {
  return JoinPages(*session_, &Stub::ListFeeds, stop);
}

absl::StatusOr<v1::ListResourcesResponse> Client::ListResources(
    const std::stop_token& stop) const {
  return JoinPages(*session_, &Stub::ListResources, stop);
}

absl::StatusOr<v1::Resource> Client::ReleaseResource(
    const std::string& name, const std::stop_token& stop) const {
  v1::ReleaseResourceRequest request;
  request.set_name(name);
  return session_->Call(&Stub::ReleaseResource, request, stop);
}

}  // namespace drover::client
