#include "server/worker/master_link.h"

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "server/log/log.h"

namespace drover::worker {
namespace {

constexpr std::chrono::milliseconds kFirstBackoff{20};
constexpr std::chrono::seconds kLongestBackoff{5};
// No report or chunk takes more, beside its payload, texts and diagnosis.
constexpr size_t kItemBytes = 128;

// From half of `pause` to all of it, so that workers do not come back together.
pool::Duration Jittered(pool::Duration pause) {
  std::random_device random;
  return pool::Duration(std::uniform_int_distribution<pool::Duration::rep>(
      pause.count() / 2, pause.count())(random));
}

size_t SizeBound(const v1::Report& report) {
  if (report.has_diagnosis() || report.has_progress()) {
    return kItemBytes + report.ByteSizeLong();
  }
  return kItemBytes + report.result().payload().size() +
         report.result().failure().message().size();
}

}  // namespace

// One connection's inbox. It may outlive the link, which it names only in calls
// that the dispatcher runs.
class MasterLink::Receiver final : public WorkerInbox {
 public:
  explicit Receiver(MasterLink& link)
      : mailbox_(link.mailbox_), link_(&link), connection_(link.connection_) {}

  void Send(v1::MasterMessage message) override {
    mailbox_->Post([link = link_, connection = connection_,
                    message = std::move(message)]() mutable {
      link->Receive(connection, message);
    });
  }

  void Close(absl::Status reason) override {
    mailbox_->Post(
        [link = link_, connection = connection_, reason = std::move(reason)] {
          link->Closed(connection, reason);
        });
  }

 private:
  const std::shared_ptr<Mailbox> mailbox_;
  MasterLink* const link_;
  const uint64_t connection_;
};

MasterLink::MasterLink(std::string name, std::shared_ptr<Endpoint> endpoint,
                       std::shared_ptr<Mailbox> mailbox, Owner& owner)
    : name_(std::move(name)),
      endpoint_(std::move(endpoint)),
      mailbox_(std::move(mailbox)),
      owner_(owner),
      backoff_(kFirstBackoff) {}

MasterLink::~MasterLink() {
  if (master_) master_->Close(absl::UnavailableError("the worker has stopped"));
}

void MasterLink::SetOffer(const v1::Offer& offer) {
  offer_ = offer;
  offer_sent_ = false;
}

void MasterLink::Add(std::unique_ptr<v1::Report> report) {
  if (goodbye_said_) return;
  const bool must_last = report->kind() != v1::Report::PROGRESS;
  MakeRoom(SizeBound(*report));
  batch_must_last_ = batch_must_last_ || must_last;
  batch_.mutable_reports()->AddAllocated(report.release());
}

void MasterLink::Add(v1::Output output) {
  if (goodbye_said_) return;
  const size_t bytes = output.data().size();
  MakeRoom(kItemBytes + bytes);
  batch_must_last_ = true;
  batch_output_bytes_ += bytes;
  output_in_flight_ += bytes;
  *batch_.add_output() = std::move(output);
}

void MasterLink::Add(v1::Finding finding, uint64_t connection) {
  if (goodbye_said_ || connection != connection_) return;
  MakeRoom(finding.ByteSizeLong() + kItemBytes);
  *batch_.add_findings() = std::move(finding);
}

void MasterLink::SayGoodbye() {
  batch_.set_goodbye(true);
  batch_must_last_ = true;
  SendBatch();
  goodbye_said_ = true;
}

void MasterLink::MakeRoom(size_t bytes) {
  if (batch_bytes_ >= kFullBatchBytes) SendBatch();
  batch_bytes_ += bytes;
}

size_t MasterLink::output_room() const {
  return output_credit_ - std::min(output_credit_, output_in_flight_);
}

void MasterLink::Flush(pool::TimePoint now) {
  SendBatch();
  if (now >= next_connect()) Connect();
}

pool::TimePoint MasterLink::next_connect() const {
  return master_ || parted() ? pool::TimePoint::max() : connect_at_;
}

void MasterLink::SendBatch() {
  v1::WorkerMessage message;
  message.Swap(&batch_);
  if (std::exchange(batch_must_last_, false)) {
    message.set_sequence(++last_sequence_);
    unacknowledged_.push_back(
        {last_sequence_, batch_output_bytes_, message.SerializeAsString()});
  }
  batch_bytes_ = batch_output_bytes_ = 0;
  if (master_ && !goodbye_said_) Send(std::move(message));
}

// Adds the offer and the credit if they have changed; sends nothing empty.
void MasterLink::Send(v1::WorkerMessage message) {
  if (!std::exchange(offer_sent_, true)) *message.mutable_offer() = offer_;
  const v1::Credit credit = owner_.Credit();
  if (!credit_sent_ ||
      credit_sent_->SerializeAsString() != credit.SerializeAsString()) {
    credit_sent_ = *message.mutable_credit() = credit;
  }
  if (message.sequence() != 0 || message.has_offer() || message.has_credit() ||
      !message.reports().empty() || !message.findings().empty()) {
    master_->Send(std::move(message));
  }
}

void MasterLink::Connect() {
  v1::WorkerMessage first;
  v1::Hello& hello = *first.mutable_hello() = owner_.Hello();
  std::vector<v1::WorkerMessage> again;
  for (const Sent& sent : unacknowledged_) {
    v1::WorkerMessage& message = again.emplace_back();
    message.ParseFromString(sent.message);
    message.clear_findings();
    for (const v1::Report& report : message.reports()) {
      if (report.kind() == v1::Report::ENDED ||
          report.kind() == v1::Report::RETURNED) {
        v1::Ticket& held = *hello.add_held();
        held.set_job_id(report.job_id());
        held.set_ticket(report.ticket());
      }
    }
  }
  master_ = endpoint_->Open(std::make_shared<Receiver>(*this));
  offer_sent_ = false;
  credit_sent_.reset();
  Send(std::move(first));
  for (v1::WorkerMessage& message : again) Send(std::move(message));
}

void MasterLink::Receive(uint64_t connection, v1::MasterMessage& message) {
  if (connection != connection_) return;
  if (message.has_welcome()) {
    output_credit_ = static_cast<size_t>(
        std::max<int64_t>(0, message.welcome().output_credit_bytes()));
    backoff_ = kFirstBackoff;
  }
  while (!unacknowledged_.empty() &&
         unacknowledged_.front().sequence <= message.acknowledged()) {
    output_in_flight_ -= unacknowledged_.front().output_bytes;
    unacknowledged_.pop_front();
  }
  owner_.Receive(message);
}

void MasterLink::Closed(uint64_t connection, const absl::Status& reason) {
  if (connection != connection_) return;
  ++connection_;
  std::exchange(master_, nullptr)->Close(reason);
  if (parted()) return;
  connect_at_ = std::chrono::steady_clock::now() + Jittered(backoff_);
  backoff_ = std::min<pool::Duration>(2 * backoff_, kLongestBackoff);
  Log(LogLevel::kWarn, "the channel to a master closed, and will be reopened",
      {{"master", name_}, {"why", std::string(reason.message())}});
}

}  // namespace drover::worker
