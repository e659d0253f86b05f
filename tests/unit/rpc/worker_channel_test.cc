// Both gRPC ends of a worker's channel: the master's service and the worker's
// dialer.

#include <fstream>

#include "server/rpc/dialer.h"
#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

using ChannelService = MasterOverGrpc;

TEST_F(ChannelService, CarriesAssignmentsAndAcknowledgements) {
  TestWorker worker(local_);
  ASSERT_TRUE(worker.Join());
  EXPECT_TRUE(worker.IsAssigned(local_.ScheduleJob()));
  worker.SendSequence(7);
  EXPECT_TRUE(worker.Receives([](const v1::MasterMessage& message) {
    return message.acknowledged() == 7;
  }));
}

TEST_F(ChannelService, WorkerThatHangsUpMayConnectAgain) {
  ASSERT_TRUE(TestWorker(local_).Join());
  ASSERT_TRUE(EventuallyWorkerIsDisconnected(local_));
  EXPECT_TRUE(TestWorker(local_).Join());
}

TEST_F(ChannelService, DropsAWorkerThatDoesNotBeginWithHello) {
  TestWorker worker(local_);
  worker.SendSequence(1);
  EXPECT_THAT(worker.Finish(), Fails(grpc::INVALID_ARGUMENT,
                                     "hello must be in the first message"));
}

TEST_F(ChannelService, DropsAWorkerWhoseMessageCannotBeParsed) {
  v1::WorkerMessage hello = WorkerHello();
  // This adds the field `hello` again, with a byte that is not a message.
  v1::WorkerMessage::GetReflection()
      ->MutableUnknownFields(&hello)
      ->AddLengthDelimited(v1::WorkerMessage::kHelloFieldNumber, "\xff");
  TestWorker worker(local_);
  worker.Send(hello);
  EXPECT_THAT(worker.Finish(),
              Fails(grpc::INVALID_ARGUMENT, "is no WorkerMessage"));
}

TEST_F(ChannelService, DropsAWorkerWhoseMessageIsTooLarge) {
  v1::WorkerMessage hello = WorkerHello();
  hello.mutable_offer()->add_tasks(std::string(kMaxMessageBytes, 't'));
  TestWorker worker(local_);
  worker.Send(hello);
  EXPECT_THAT(worker.Finish(), Fails(grpc::INVALID_ARGUMENT, "over 3 MiB"));
}

TEST_F(ChannelService, KeepsAWorkerWhoseMessageIsTooLargeOnlyForAJobsResult) {
  TestWorker worker(local_);
  ASSERT_TRUE(worker.Join());
  v1::WorkerMessage message;
  message.set_sequence(1);
  v1::Report& report = *message.add_reports();
  report.set_kind(v1::Report::ENDED);
  report.mutable_result()->set_payload(std::string(kMaxMessageBytes, 'r'));
  worker.Send(message);
  EXPECT_TRUE(worker.Receives([](const v1::MasterMessage& answer) {
    return answer.acknowledged() == 1;
  }));
}

TEST_F(ChannelService, DropsAndThenRefusesAWorkerWhoseSequenceDoesNotRise) {
  TestWorker worker(local_);
  ASSERT_TRUE(worker.Join());
  worker.SendSequence(2);
  worker.SendSequence(2);
  EXPECT_THAT(worker.Finish(),
              Fails(grpc::INVALID_ARGUMENT, "sequence must rise"));
  ASSERT_TRUE(EventuallyWorkerIsDisconnected(local_));

  TestWorker again(local_);
  ASSERT_FALSE(again.Join());
  EXPECT_THAT(again.Finish().ToString(),
              testing::HasSubstr("refused until its lease"));
}

// Notes whether the master has sent its welcome, and why the channel closed.
struct RecordingWorker final : WorkerInbox {
  void Send(v1::MasterMessage message) override {
    if (message.has_welcome()) welcomed = true;
  }
  void Close(absl::Status reason) override {
    closed.set_value(std::move(reason));
  }

  std::atomic<bool> welcomed = false;
  std::promise<absl::Status> closed;
};

class Dialing : public MasterOverGrpc {
 protected:
  const TemporaryFolder folder_;
  const std::shared_ptr<Endpoint> endpoint_ =
      MakeDialer(Must(client::Address::Parse(server_.tcp_address())),
                 {.token_file = folder_ / "token"});
};

TEST_F(Dialing, ReadsTheTokenAgainForEachChannel) {
  server_.access->SetTokens({{"token-of-the-worker", Scope::kWorker}});
  std::ofstream(folder_ / "token") << "token-that-is-outdated";
  const auto refused = std::make_shared<RecordingWorker>();
  endpoint_->Open(refused);
  EXPECT_THAT(refused->closed.get_future().get(),
              Fails(grpc::UNAUTHENTICATED, "the token is wrong"));

  std::ofstream(folder_ / "token") << "token-of-the-worker";
  const auto worker = std::make_shared<RecordingWorker>();
  const auto master = endpoint_->Open(worker);
  master->Send(WorkerHello());
  EXPECT_TRUE(Eventually([&] { return worker->welcomed.load(); }));
  master->Close(absl::OkStatus());
  EXPECT_THAT(worker->closed.get_future().get(), Fails(grpc::CANCELLED));
}

TEST_F(Dialing, MissingTokenFileIsNotReportedAsABrokenProtocol) {
  const auto worker = std::make_shared<RecordingWorker>();
  endpoint_->Open(worker);
  EXPECT_THAT(worker->closed.get_future().get(),
              Fails(grpc::UNAVAILABLE, folder_ / "token"));
}

}  // namespace
}  // namespace drover
