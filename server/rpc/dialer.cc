#include "server/rpc/dialer.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <stop_token>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "client/base/mutex.h"
#include "client/connection/connection.h"
#include "drover/v1/worker_channel.grpc.pb.h"

namespace drover {
namespace {

using Duplex = grpc::ClientReaderWriter<v1::WorkerMessage, v1::MasterMessage>;

// One channel to the master. The thread that calls Run reads the gRPC stream,
// and a second thread writes it.
class DialedChannel final : public MasterInbox {
 public:
  void Send(v1::WorkerMessage message) override {
    {
      const MutexLock lock(mutex_);
      if (closed_.stop_requested()) return;
      outgoing_.push_back(std::move(message));
    }
    changed_.notify_one();
  }

  void Close(absl::Status /*reason*/) override { closed_.request_stop(); }

  // Connects, passes the master's messages to `worker` until the stream ends,
  // and returns why it ended.
  absl::Status Run(const std::shared_ptr<client::Resolver>& resolver,
                   const Credentials& credentials, WorkerInbox& worker) {
    const auto connection = client::Connection::Prepare(resolver, credentials);
    credentials_read_ = true;
    // The error's own code is INVALID_ARGUMENT, which on a channel would mean
    // that the worker broke the protocol.
    if (!connection.ok())
      return absl::UnavailableError(connection.status().message());
    const auto choice = connection->Choose(closed_.get_token());
    if (!choice.ok()) return choice.status();
    grpc::ClientContext context;
    if (!connection->authorization().empty())
      context.AddMetadata("authorization", connection->authorization());
    const std::stop_callback cancel(closed_.get_token(),
                                    [&] { context.TryCancel(); });
    const auto stub = v1::WorkerChannel::NewStub(choice->channel);
    const std::unique_ptr<Duplex> stream = stub->Connect(&context);
    Exchange(*stream, context, worker);
    const grpc::Status status = stream->Finish();
    closed_.request_stop();
    if (status.ok()) return absl::UnavailableError("the master hung up");
    return {static_cast<absl::StatusCode>(status.error_code()),
            status.error_message()};
  }

  bool credentials_read() const { return credentials_read_; }

 private:
  void Exchange(Duplex& stream, grpc::ClientContext& context,
                WorkerInbox& worker) {
    std::jthread writer;
    try {
      writer = std::jthread(
          [&](const std::stop_token& stop) { WriteAll(stream, stop); });
    } catch (const std::system_error&) {
      context.TryCancel();
    }
    for (v1::MasterMessage message; stream.Read(&message);)
      worker.Send(std::exchange(message, {}));
  }

  void WriteAll(Duplex& stream, const std::stop_token& stop) {
    while (true) {
      MutexLock lock(mutex_);
      changed_.wait(lock, stop, [this]() DROVER_REQUIRES(mutex_) {
        return !outgoing_.empty();
      });
      if (stop.stop_requested()) return;
      const std::vector<v1::WorkerMessage> messages =
          std::exchange(outgoing_, {});
      lock.unlock();
      for (const v1::WorkerMessage& message : messages) {
        if (!stream.Write(message)) return;
      }
    }
  }

  std::atomic<bool> credentials_read_ = false;
  std::stop_source closed_;
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<v1::WorkerMessage> outgoing_ DROVER_GUARDED_BY(mutex_);
};

class Dialer final : public Endpoint {
 public:
  Dialer(client::Address address, Credentials credentials)
      : resolver_(std::make_shared<client::Resolver>(std::move(address))),
        credentials_(std::move(credentials)) {}

  ~Dialer() override {
    if (last_thread_ended_.valid())
      last_thread_ended_.wait_for(std::chrono::seconds(1));
  }

  std::shared_ptr<MasterInbox> Open(
      std::shared_ptr<WorkerInbox> worker) override {
    auto channel = std::make_shared<DialedChannel>();
    // While the previous channel is still reading the credentials, start no
    // other thread. On a dead mount, each one would hang too.
    if (last_channel_ != nullptr && !last_channel_->credentials_read()) {
      worker->Close(
          absl::UnavailableError("reading the token or a certificate hangs"));
      return channel;
    }
    std::packaged_task<void()> task(
        [channel, worker, resolver = resolver_, credentials = credentials_] {
          worker->Close(channel->Run(resolver, credentials, *worker));
        });
    last_thread_ended_ = task.get_future();
    try {
      std::thread(std::move(task)).detach();
      last_channel_ = channel;
    } catch (const std::system_error& error) {
      worker->Close(absl::ResourceExhaustedError(error.what()));
    }
    return channel;
  }

 private:
  const std::shared_ptr<client::Resolver> resolver_;
  const Credentials credentials_;
  // Only one thread calls Open, so these need no lock.
  std::shared_ptr<DialedChannel> last_channel_;
  std::future<void> last_thread_ended_;
};

}  // namespace

std::shared_ptr<Endpoint> MakeDialer(client::Address address,
                                     Credentials credentials) {
  return std::make_shared<Dialer>(std::move(address), std::move(credentials));
}

}  // namespace drover
