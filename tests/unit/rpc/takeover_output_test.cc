// What a reader of output gets while an attempt's worker is taken over.

#include <optional>

#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

class OutputAcrossATakeover : public MasterOverGrpc {
 protected:
  // Connects a new process of the worker, which holds job 1 after the first.
  void Connect() {
    v1::WorkerMessage hello = WorkerHello();
    hello.mutable_offer()->set_manages_streams(true);
    hello.mutable_hello()->set_connection(++connections_);
    if (ticket_) {
      v1::Ticket& held = *hello.mutable_hello()->add_held();
      held.set_job_id(1);
      held.set_ticket(*ticket_);
    }
    worker_.emplace(local_).Send(hello);
    ASSERT_TRUE(worker_->Receives(&v1::MasterMessage::has_welcome));
    if (ticket_) return;
    local_.ScheduleJob();
    ASSERT_TRUE(worker_->Receives([this](const v1::MasterMessage& message) {
      for (const auto& assignment : message.assignments())
        ticket_ = assignment.ticket();
      return ticket_.has_value();
    }));
    Report(v1::Report::STARTED);
  }

  void Report(v1::Report::Kind kind) {
    v1::WorkerMessage message;
    v1::Report& report = *message.add_reports();
    report.set_job_id(1);
    report.set_ticket(ticket_.value_or(0));
    report.set_kind(kind);
    if (kind == v1::Report::ENDED) report.mutable_result();
    Commit(message);
  }

  // The job writes "0123", "AB" to standard error, "456789", and "CD" there.
  void SendOutput(v1::Output::Stream stream, int from, int to) {
    v1::WorkerMessage message;
    v1::Output& output = *message.add_output();
    output.set_job_id(1);
    output.set_ticket(ticket_.value_or(0));
    output.set_stream(stream);
    output.set_offset(from);
    const std::string all =
        stream == v1::Output::STDOUT ? "0123456789" : "ABCD";
    output.set_data(all.substr(from, to - from));
    for (const auto& [at, after] : {std::pair(0, 4), std::pair(2, 10)}) {
      if (stream == v1::Output::STDOUT || at >= to) continue;
      v1::OrderMark& mark = *output.add_marks();
      mark.set_stderr_offset(at);
      mark.set_stdout_offset(after);
    }
    Commit(message);
  }

  void Commit(v1::WorkerMessage& message) {
    message.set_sequence(++sequence_);
    worker_->Send(message);
    ASSERT_TRUE(worker_->Receives([this](const v1::MasterMessage& answer) {
      return answer.acknowledged() == sequence_;
    }));
  }

  std::optional<TestWorker> worker_;
  std::optional<uint32_t> ticket_;
  uint64_t connections_ = 0;
  uint64_t sequence_ = 0;
};

TEST_F(OutputAcrossATakeover, FollowerWaitsAtAGapAndGetsEachByteOnceInOrder) {
  Connect();
  SendOutput(v1::Output::STDERR, 0, 3);
  SendOutput(v1::Output::STDOUT, 0, 3);
  SendOutput(v1::Output::STDOUT, 6, 8);
  worker_.reset();
  ASSERT_TRUE(EventuallyWorkerIsDisconnected(local_));

  v1::ReadOutputRequest request;
  request.set_job_id(1);
  request.set_follow(true);
  const auto context = local_.Context();
  const auto stream = local_.stub->ReadOutput(context.get(), request);
  v1::ReadOutputResponse piece;
  ASSERT_TRUE(stream->Read(&piece));
  std::string read = piece.data();

  Connect();
  SendOutput(v1::Output::STDERR, 0, 1);
  SendOutput(v1::Output::STDERR, 1, 4);
  SendOutput(v1::Output::STDOUT, 0, 2);
  SendOutput(v1::Output::STDOUT, 2, 10);
  Report(v1::Report::ENDED);
  worker_.reset();
  while (stream->Read(&piece)) {
    EXPECT_EQ(piece.skipped_bytes(), 0);
    read += piece.data();
  }
  EXPECT_EQ(FromGrpc(stream->Finish()), kOk);
  EXPECT_EQ(read, "0123AB456789CD");
}

}  // namespace
}  // namespace drover
