#include "server/worker/master_connection.h"

#include <algorithm>
#include <random>
#include <tuple>
#include <utility>

#include "client/base/limits.h"
#include "server/log/log.h"

namespace drover::worker {
namespace {

constexpr std::chrono::milliseconds kFirstBackoff{20};
constexpr std::chrono::seconds kLongestBackoff{1};
// Replaces LeaseTerms::silence_timeout until the master's lease is known.
constexpr std::chrono::seconds kFirstSilenceTimeout{20};
// A bound on the size of a report or a chunk of output, not counting its
// payload, text and diagnosis.
constexpr size_t kItemBytes = 128;

// Returns a random time from half of `pause` to all of it, so that workers do
// not all reconnect at once.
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

// The inbox for one channel, which forwards to the dispatcher thread. It may
// outlive the MasterConnection.
class MasterConnection::Receiver final : public WorkerInbox {
 public:
  explicit Receiver(MasterConnection& connection)
      : mailbox_(connection.mailbox_),
        connection_(connection.lifetime_),
        channel_number_(connection.channel_number_) {}

  void Send(v1::MasterMessage message) override {
    mailbox_->Post([lifetime = connection_, channel_number = channel_number_,
                    message = std::move(message)]() mutable {
      if (const auto connection = lifetime.lock())
        (*connection)->Receive(channel_number, message);
    });
  }

  void Close(absl::Status reason) override {
    mailbox_->Post([lifetime = connection_, channel_number = channel_number_,
                    reason = std::move(reason)] {
      if (const auto connection = lifetime.lock())
        (*connection)->HandleClose(channel_number, reason);
    });
  }

 private:
  const std::shared_ptr<Mailbox> mailbox_;
  const std::weak_ptr<MasterConnection*> connection_;
  const uint64_t channel_number_;
};

MasterConnection::MasterConnection(std::string name,
                                   std::shared_ptr<Endpoint> endpoint,
                                   std::shared_ptr<Mailbox> mailbox,
                                   pool::Duration kill_grace, Owner& owner)
    : addresses_{{std::move(name), std::move(endpoint)}},
      mailbox_(std::move(mailbox)),
      kill_grace_(kill_grace),
      owner_(owner),
      backoff_(kFirstBackoff) {}

MasterConnection::~MasterConnection() {
  if (master_) master_->Close(absl::UnavailableError("the worker has stopped"));
  for (const Sent& sent : unacknowledged_) {
    for (const auto& done : sent.on_acknowledged) done();
  }
  for (const auto& done : batch_on_acknowledged_) done();
}

void MasterConnection::TakeOver(v1::Hello::Takeover how,
                                std::shared_ptr<process::Lease> lease,
                                uint32_t replica_set) {
  takeover_ = how;
  lease_ = std::move(lease);
  replica_set_ = replica_set;
  // The number must be above all that the earlier process has used. That ran
  // since the machine started, and opened less than a channel a microsecond.
  channel_number_ = std::chrono::duration_cast<std::chrono::microseconds>(
                        std::chrono::steady_clock::now().time_since_epoch())
                        .count();
}

void MasterConnection::WhenAcknowledged(std::function<void()> done) {
  batch_on_acknowledged_.push_back(std::move(done));
}

void MasterConnection::ForgetUnacknowledged() {
  for (Sent& sent : unacknowledged_) sent.on_acknowledged.clear();
  batch_on_acknowledged_.clear();
}

void MasterConnection::AddAddressesOf(const MasterConnection& other) {
  for (const MasterAddress& address : other.addresses_) {
    if (std::ranges::count(addresses_, address.name, &MasterAddress::name) == 0)
      addresses_.push_back(address);
  }
}

bool MasterConnection::RemoveAddress(const std::string& dropped) {
  if (addresses_.size() == 1) return name() != dropped;
  if (master_ && name() == dropped)
    HandleClose(channel_number_,
                absl::CancelledError("that address has been removed"));
  std::erase_if(addresses_, [&](const MasterAddress& address) {
    return address.name == dropped;
  });
  return true;
}

void MasterConnection::SetOffer(const v1::Offer& offer) {
  offer_ = offer;
  offer_sent_ = false;
}

void MasterConnection::Add(std::unique_ptr<v1::Report> report) {
  if (goodbye_said_) return;
  const bool needs_ack = report->kind() != v1::Report::PROGRESS;
  if (batch_size_ > 0 && batch_.reports_size() >= batch_size_) SendBatch();
  ReserveBatchBytes(SizeBound(*report));
  batch_needs_ack_ = batch_needs_ack_ || needs_ack;
  batch_.mutable_reports()->AddAllocated(report.release());
}

void MasterConnection::Add(v1::Output output) {
  if (goodbye_said_) return;
  const size_t bytes = output.data().size();
  ReserveBatchBytes(kItemBytes + output.ByteSizeLong());
  batch_needs_ack_ = true;
  batch_output_bytes_ += bytes;
  output_in_flight_ += bytes;
  *batch_.add_output() = std::move(output);
}

void MasterConnection::Add(v1::AttachmentNotice notice) {
  if (goodbye_said_) return;
  ReserveBatchBytes(kItemBytes);
  *batch_.add_notices() = std::move(notice);
}

void MasterConnection::Add(v1::Finding finding, uint64_t channel_number) {
  if (goodbye_said_ || channel_number != channel_number_) return;
  const size_t bytes = kItemBytes + finding.ByteSizeLong();
  // A finding with output can be over 2 MiB, so check before adding it.
  if (batch_bytes_ + bytes > kFullBatchBytes) SendBatch();
  batch_bytes_ += bytes;
  *batch_.add_findings() = std::move(finding);
}

void MasterConnection::SayGoodbye() {
  if (goodbye_said_) return;
  batch_.set_goodbye(true);
  Ping();
  goodbye_said_ = true;
}

uint64_t MasterConnection::Ping() {
  batch_needs_ack_ = true;
  SendBatch();
  return last_sequence_;
}

void MasterConnection::ReserveBatchBytes(size_t bytes) {
  if (batch_bytes_ >= kFullBatchBytes) SendBatch();
  batch_bytes_ += bytes;
}

bool MasterConnection::has_unacknowledged_reports() const {
  return std::ranges::any_of(unacknowledged_, &Sent::has_reports);
}

size_t MasterConnection::output_room() const {
  return output_credit_ - std::min(output_credit_, output_in_flight_);
}

void MasterConnection::CheckDeadlines(pool::TimePoint now) {
  if (stop_at_ && now >= *stop_at_) {
    stop_at_.reset();
    Log(LogLevel::kError, "the lease has run out; stopping that master's jobs",
        {{"master", name()}});
    owner_.LoseLease();
  }
  if (now >= silence_deadline())
    HandleClose(channel_number_,
                absl::UnavailableError("the master does not answer"));
}

void MasterConnection::Flush(pool::TimePoint now) {
  SendBatch();
  if (now >= next_heartbeat()) {
    v1::WorkerMessage heartbeat;
    heartbeat.set_sequence(++last_sequence_);
    last_request_at_ = now;
    unacknowledged_.push_back({last_sequence_, now});
    Send(std::move(heartbeat));
  }
  if (now >= next_connect()) Connect();
}

pool::TimePoint MasterConnection::next_deadline() const {
  return std::min({next_connect(), next_heartbeat(), silence_deadline(),
                   stop_at_.value_or(pool::TimePoint::max())});
}

pool::TimePoint MasterConnection::next_connect() const {
  return master_ || goodbye_acknowledged() ? pool::TimePoint::max()
                                           : connect_at_;
}

pool::TimePoint MasterConnection::next_heartbeat() const {
  return terms_ && connected() && !goodbye_said_
             ? last_request_at_ + terms_->heartbeat
             : pool::TimePoint::max();
}

pool::TimePoint MasterConnection::silence_deadline() const {
  // Without a lease there are no heartbeats, so silence means nothing.
  if (!master_ || goodbye_acknowledged() || (connected() && !terms_))
    return pool::TimePoint::max();
  return last_received_at_ +
         (terms_ ? terms_->silence_timeout : kFirstSilenceTimeout);
}

void MasterConnection::SendBatch() {
  v1::WorkerMessage message;
  message.Swap(&batch_);
  if (std::exchange(batch_needs_ack_, false)) {
    message.set_sequence(++last_sequence_);
    last_request_at_ = std::chrono::steady_clock::now();
    // Leave the findings out of the copy: they are never resent, and may be
    // large.
    google::protobuf::RepeatedPtrField<v1::Finding> findings;
    findings.Swap(message.mutable_findings());
    unacknowledged_.push_back({last_sequence_, last_request_at_,
                               batch_output_bytes_, message.SerializeAsString(),
                               !message.reports().empty(),
                               std::exchange(batch_on_acknowledged_, {})});
    findings.Swap(message.mutable_findings());
  }
  batch_bytes_ = batch_output_bytes_ = 0;
  if (master_ && !goodbye_said_) Send(std::move(message));
}

// Adds the offer and the credit if they have changed, and sends the message
// unless it is empty.
void MasterConnection::Send(v1::WorkerMessage message) {
  if (!std::exchange(offer_sent_, true)) *message.mutable_offer() = offer_;
  const v1::Credit credit = owner_.Credit();
  if (!credit_sent_ ||
      credit_sent_->SerializeAsString() != credit.SerializeAsString()) {
    credit_sent_ = *message.mutable_credit() = credit;
  }
  if (message.sequence() != 0 || message.has_offer() || message.has_credit() ||
      !message.reports().empty() || !message.findings().empty() ||
      !message.notices().empty()) {
    master_->Send(std::move(message));
  }
}

void MasterConnection::Connect() {
  v1::WorkerMessage first;
  v1::Hello& hello = *first.mutable_hello() = owner_.Hello();
  hello.set_connection(channel_number_);
  hello.set_takeover(takeover_);
  std::vector<v1::WorkerMessage> resent;
  for (const Sent& sent : unacknowledged_) {
    v1::WorkerMessage& message = resent.emplace_back();
    std::ignore = message.ParseFromString(sent.message);
    for (const v1::Report& report : message.reports()) {
      // An attempt counts as held until the master has its last report.
      if (report.kind() == v1::Report::ENDED ||
          report.kind() == v1::Report::RETURNED) {
        v1::Ticket& held = *hello.add_held();
        held.set_job_id(report.job_id());
        held.set_ticket(report.ticket());
      }
    }
  }
  hello_sent_at_ = last_request_at_ = last_received_at_ =
      std::chrono::steady_clock::now();
  master_ =
      addresses_.front().endpoint->Open(std::make_shared<Receiver>(*this));
  offer_sent_ = false;
  credit_sent_.reset();
  Send(std::move(first));
  for (v1::WorkerMessage& message : resent) Send(std::move(message));
}

void MasterConnection::Receive(uint64_t channel_number,
                               v1::MasterMessage& message) {
  // If this process was frozen, the lease may have run out while the message
  // waited in the mailbox. So check the deadlines before acting on it.
  const pool::TimePoint now = std::chrono::steady_clock::now();
  if (channel_number == channel_number_) last_received_at_ = now;
  CheckDeadlines(now);
  if (channel_number != channel_number_) return;
  if (message.has_welcome()) {
    HandleWelcome(message.welcome());
    RenewLease(hello_sent_at_, now);
  }
  while (!unacknowledged_.empty() &&
         unacknowledged_.front().sequence <= message.acknowledged()) {
    RenewLease(unacknowledged_.front().time, now);
    output_in_flight_ -= unacknowledged_.front().output_bytes;
    for (const auto& done : unacknowledged_.front().on_acknowledged) done();
    unacknowledged_.pop_front();
  }
  owner_.Receive(message);
}

void MasterConnection::HandleWelcome(const v1::Welcome& welcome) {
  output_credit_ =
      static_cast<size_t>(std::max<int64_t>(0, welcome.output_credit_bytes()));
  batch_size_ = welcome.batch_size();
  replica_set_ = welcome.replica_set();
  backoff_ = kFirstBackoff;
  *connected_ = true;
  takeover_ = v1::Hello::TAKEOVER_UNSPECIFIED;
  addresses_.front().last_error = absl::OkStatus();
  if (welcome.lease_ms() <= 0) return;
  terms_.emplace(
      std::min<std::chrono::milliseconds>(
          std::chrono::milliseconds(welcome.lease_ms()), kMaxDuration),
      kill_grace_);
  Log(LogLevel::kInfo, "connected", {{"master", name()}});
}

void MasterConnection::RenewLease(pool::TimePoint sent, pool::TimePoint now) {
  if (!terms_) return;
  // A resent message keeps its first send time, but really followed the hello.
  sent = std::max(sent, hello_sent_at_);
  // The answer may be so late that the lease it gives is already over.
  if (sent + terms_->stop_after <= now) return;
  if (lease_ == nullptr) lease_ = process::Lease::Create();
  // Creating a lease needs a file descriptor. Until that succeeds, assignments
  // are returned to the master.
  if (lease_ == nullptr) return;
  stop_at_ = sent + terms_->stop_after;
  lease_->RenewUntil(sent + terms_->kill_after);
}

void MasterConnection::HandleClose(uint64_t channel_number,
                                   const absl::Status& reason) {
  if (channel_number != channel_number_) return;
  ++channel_number_;
  *connected_ = false;
  std::exchange(master_, nullptr)->Close(reason);
  // Heartbeats are not resent.
  std::erase_if(unacknowledged_,
                [](const Sent& sent) { return sent.message.empty(); });
  if (goodbye_acknowledged()) return;
  connect_at_ = std::chrono::steady_clock::now() + Jittered(backoff_);
  backoff_ = std::min<pool::Duration>(2 * backoff_, kLongestBackoff);
  if (terms_) backoff_ = std::min(backoff_, terms_->heartbeat);
  if (std::exchange(addresses_.front().last_error, reason) != reason) {
    Log(LogLevel::kWarn, "no channel to a master; trying until there is",
        {{"master", name()}, {"why", std::string(reason.message())}});
  }
  std::ranges::rotate(addresses_, addresses_.begin() + 1);
}

}  // namespace drover::worker
