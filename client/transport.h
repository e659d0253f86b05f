// Makes the client's RPCs, and turns gRPC's statuses into Abseil's.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "client/connection/connection.h"
#include "drover/client.h"
#include "drover/v1/work_manager.grpc.pb.h"

namespace drover::client {

using Stub = v1::WorkManager::Stub;

// An RPC is named by its method of the stub, such as &Stub::GetJob.
template <typename Request, typename Response>
using UnaryRpc = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&,
                                        Response*);
template <typename Request, typename Response>
using StreamingRpc = std::unique_ptr<grpc::ClientReader<Response>> (Stub::*)(
    grpc::ClientContext*, const Request&);

// Makes blocking RPCs, and does not retry them. A broken connection always
// gives UNAVAILABLE, and CANCELLED always means that `stop` was requested. The
// class is thread-safe.
class Transport {
 public:
  using Timeout = std::optional<std::chrono::nanoseconds>;

  explicit Transport(Connection connection);

  const Connection& connection() const { return connection_; }

  // Tries each address once, and returns whether any connected.
  bool TryConnect() const;

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(UnaryRpc<Request, Response> rpc,
                                const Request& request,
                                const std::stop_token& stop,
                                Timeout timeout = {}) const {
    Response response;
    const auto call = [&](Stub& stub, grpc::ClientContext& context) {
      return (stub.*rpc)(&context, request, &response);
    };
    DROVER_RETURN_IF_ERROR(Run(call, stop, timeout));
    return response;
  }

  template <typename Request, typename Response>
  absl::Status Stream(StreamingRpc<Request, Response> rpc,
                      const Request& request,
                      const Receiver<Response>& receiver,
                      const std::stop_token& stop) const {
    const auto call = [&](Stub& stub, grpc::ClientContext& context) {
      const auto reader = (stub.*rpc)(&context, request);
      Response response;
      bool wanted = true;
      while (reader->Read(&response)) {
        if (wanted && !receiver(response)) {
          wanted = false;
          context.TryCancel();
        }
      }
      const grpc::Status status = reader->Finish();
      return wanted ? status : grpc::Status::OK;
    };
    return Run(call, stop, /*timeout=*/{});
  }

 private:
  // Runs `call` on the gRPC channel that the connection chooses. Its context
  // has the headers and the deadline, and is cancelled on `stop`.
  absl::Status Run(
      absl::FunctionRef<grpc::Status(Stub&, grpc::ClientContext&)> call,
      const std::stop_token& stop, Timeout timeout) const;
  // Returns a stub, and reuses the last one if the channel is the same.
  std::shared_ptr<Stub> StubFor(
      const std::shared_ptr<grpc::Channel>& channel) const;

  const Connection connection_;
  // The value of $DROVER_CALLER.
  const std::string caller_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<Stub> stub_ DROVER_GUARDED_BY(mutex_);
  mutable const grpc::Channel* stub_channel_ DROVER_GUARDED_BY(mutex_) =
      nullptr;
};

}  // namespace drover::client
