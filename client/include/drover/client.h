// The C++ client of a Drover server, with a blocking method for each RPC. For
// futures and listeners, see drover/work_manager.h.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "drover/credentials.h"
#include "drover/v1/work_manager.pb.h"

namespace drover::client {

using JobId = int64_t;

// Whether `state` is COMPLETED, FAILED or CANCELLED.
bool IsFinished(v1::Job::State state);

struct ClientOptions {
  // "unix:PATH" or "HOST:PORT". If it is empty, $DROVER_SERVER is used, or else
  // the socket in DefaultDataDir(). Inside a job, the server that runs the job
  // comes before that socket, unless $DROVER_DATA_DIR is set.
  std::string address;
  // Connect reads the credentials' files, and they are not read again.
  Credentials credentials;
  // How long a call waits for a server that has gone away before it fails with
  // UNAVAILABLE. If it is not set, the call waits for ever.
  std::optional<std::chrono::milliseconds> patience;
  // Whether Connect waits in the same way for a server that is not there yet.
  bool wait_for_server = false;
  // Called with the cause when a call begins to wait for the server, on that
  // call's thread.
  std::function<void(const absl::Status&)> on_outage;
};

struct WaitOptions {
  // Without a timeout the call waits for ever, and with zero it returns the
  // current states at once. Expiry is no error: the reason is then TIMEOUT.
  std::optional<std::chrono::nanoseconds> timeout;
  // Return as soon as a job is STUCK.
  bool return_on_stuck = false;
  // Return as soon as a job is FAILED or CANCELLED. The reason is then FAILURE,
  // even if all have finished.
  bool return_on_failure = false;
};

// The result of scheduling a batch. A batch within the server's limits is
// accepted whole or not at all. A larger one is sent in parts, so after an
// error `accepted` may hold the jobs of the first parts.
template <typename T>
struct [[nodiscard]] Scheduled {
  absl::Status status;
  std::vector<T> accepted;
  // The indexes in `accepted` for which no new job was made, because a job with
  // the same `unique_key` existed. `accepted` has that job there.
  std::vector<int> duplicate_indexes;
  // Sentences about accepted jobs that no present worker could ever run. There
  // are at most 8, and none is repeated.
  std::vector<std::string> warnings;
};

// Receives the messages of a stream on the caller's thread. Returning false
// ends the call with an OK status.
template <typename Message>
using Receiver = std::function<bool(const Message&)>;

class Session;

// A connection to a server. It is thread-safe, and copies share the connection.
//
// Each method is the RPC of that name in work_manager.proto, except that it
//   - blocks until it is done or `stop` is requested (CANCELLED);
//   - carries on across a restart of the server, and repeats or skips nothing;
//   - splits a request that is over the server's limits, and reads all pages.
class Client {
 public:
  // INVALID_ARGUMENT: the address or the credentials are malformed.
  // UNAVAILABLE: no server is there.
  static absl::StatusOr<Client> Connect(ClientOptions options = {});

  const std::string& address() const;
  // Whether the address is a Unix socket, so that both ends see the same files.
  bool is_local() const;

  // Supplies a `request_id` if there is none, so that retrying is safe. After
  // CANCELLED or UNAVAILABLE, the part that was being sent may or may not have
  // been accepted. "jobs[N]" in an error counts from the first job that was not
  // accepted. If the batch is sent in parts, `depends_on_index` must not name a
  // job of a later part.
  Scheduled<JobId> Schedule(const v1::ScheduleRequest& request,
                            const std::stop_token& stop = {}) const;

  // DEADLINE_EXCEEDED means that the timeout passed while the server was away,
  // or that the server still had not answered 5 seconds after the timeout.
  absl::StatusOr<v1::WaitForAllResponse> WaitForAll(
      std::span<const JobId> ids, const WaitOptions& options = {},
      const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::WaitForAnyResponse> WaitForAny(
      std::span<const JobId> ids, const WaitOptions& options = {},
      const std::stop_token& stop = {}) const;

  // More than 100,000 ids are watched 100,000 at a time. Each job's events are
  // then in order, but those of different jobs may not be.
  absl::Status Watch(v1::WatchRequest request,
                     const Receiver<v1::WatchResponse>& receiver,
                     const std::stop_token& stop = {}) const;

  // Leaves out the empty messages that keep an idle stream open, and calls
  // again when the server asks for that.
  absl::Status ReadOutput(v1::ReadOutputRequest request,
                          const Receiver<v1::ReadOutputResponse>& receiver,
                          const std::stop_token& stop = {}) const;

  absl::StatusOr<v1::Job> GetJob(JobId id,
                                 const std::stop_token& stop = {}) const;
  absl::Status BatchGetJobs(std::span<const JobId> ids,
                            const Receiver<v1::Job>& receiver,
                            const std::stop_token& stop = {}) const;
  absl::Status ListJobs(v1::ListJobsRequest request,
                        const Receiver<v1::Job>& receiver,
                        const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::ExplainJobResponse> ExplainJob(
      JobId id, const std::stop_token& stop = {}) const;

  absl::StatusOr<v1::CancelResponse> Cancel(
      std::span<const JobId> ids, const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::CancelResponse> Cancel(
      const v1::JobFilter& filter, const std::stop_token& stop = {}) const;
  // Like Cancel, but running commands get `signal` in place of SIGTERM. It may
  // be SIGHUP, SIGINT or SIGQUIT.
  absl::StatusOr<v1::CancelResponse> CancelWithSignal(
      std::span<const JobId> ids, int signal,
      const std::stop_token& stop = {}) const;

  // Reschedule is never retried, because that could run a job twice. After
  // UNAVAILABLE it may or may not have taken effect.
  absl::StatusOr<v1::RescheduleResponse> Reschedule(
      std::span<const JobId> ids, const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::RescheduleResponse> Reschedule(
      const v1::JobFilter& filter, const std::stop_token& stop = {}) const;

  absl::StatusOr<v1::ListWorkersResponse> ListWorkers(
      const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::Worker> DrainWorker(
      const v1::DrainWorkerRequest& request,
      const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::Worker> ResizeWorker(
      const v1::ResizeWorkerRequest& request,
      const std::stop_token& stop = {}) const;
  // Restarts the worker of that name or instance, or else the server. It is
  // never retried, so after UNAVAILABLE it may or may not have taken effect.
  // The new process shows by its `start_time` in ListWorkers or ServerStatus.
  absl::Status Restart(const std::string& worker = "",
                       const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::ListQueuesResponse> ListQueues(
      const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::Queue> PauseQueue(const std::string& name,
                                       const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::Queue> ResumeQueue(const std::string& name,
                                        const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::ServerStatus> GetServerStatus(
      const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::ListFeedsResponse> ListFeeds(
      const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::ListResourcesResponse> ListResources(
      const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::Resource> ReleaseResource(
      const std::string& name, const std::stop_token& stop = {}) const;

  // A backup cannot be resumed: once a piece has come, a broken connection ends
  // the call with UNAVAILABLE. Empty messages are not passed to the receiver.
  absl::Status Backup(const Receiver<v1::BackupResponse>& receiver,
                      const std::stop_token& stop = {}) const;

 private:
  friend class Attachment;

  explicit Client(std::shared_ptr<Session> session);

  std::shared_ptr<Session> session_;
};

}  // namespace drover::client
