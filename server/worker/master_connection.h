#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "drover/pool/task.h"
#include "server/channel/channel.h"
#include "server/process/launch/lease.h"
#include "server/worker/lease_terms.h"
#include "server/worker/mailbox.h"

namespace drover::worker {

// The channel to one master, across reconnects: it batches what is to be said,
// keeps it until it is acknowledged, counts output against its credit, and
// renews the lease. For the dispatcher's thread alone.
class MasterConnection {
 public:
  // Its calls come on the dispatcher's thread.
  class Owner {
   public:
    // With every assignment whose last report has not been added.
    virtual v1::Hello Hello() const = 0;
    virtual v1::Credit Credit() const = 0;
    // The link has dealt with `welcome` and `acknowledged`.
    virtual void Receive(v1::MasterMessage& message) = 0;
    // The master may soon give the attempts to others.
    virtual void LoseLease() = 0;

   protected:
    ~Owner() = default;
  };

  MasterConnection(std::string name, std::shared_ptr<Endpoint> endpoint,
                   std::shared_ptr<Mailbox> mailbox, pool::Duration kill_grace,
                   Owner& owner);
  MasterConnection(const MasterConnection&) = delete;
  MasterConnection& operator=(const MasterConnection&) = delete;
  ~MasterConnection();

  // Must be called before the first Flush.
  void SetOffer(const v1::Offer& offer);

  // Each adds to the batch, having sent it first if it was full.
  void Add(std::unique_ptr<v1::Report> report);
  void Add(v1::Output output);
  void Add(v1::AttachmentNotice notice);
  // Dropped unless `channel_number` is still the current one.
  void Add(v1::Finding finding, uint64_t channel_number);
  // Whatever is added afterwards is dropped.
  void SayGoodbye();

  // Gives up the lease, and a silent channel, if it is time to.
  void CheckDeadlines(pool::TimePoint now);
  // Connects if it is time to, and sends the batch and any change of credit.
  void Flush(pool::TimePoint now);
  // When those two must be called again.
  pool::TimePoint next_deadline() const;

  // The ways to the master, which are tried in turn. There is always one.
  struct Route {
    std::string name;
    std::shared_ptr<Endpoint> endpoint;
    absl::Status last_error;  // As last logged.
  };
  const std::vector<Route>& routes() const { return routes_; }
  void AddRoute(const Route& route);
  // False if it is the only one, which is then kept.
  bool DropRoute(const std::string& dropped);
  // As of the last welcome; see worker_channel.proto.
  uint32_t replica_set() const { return replica_set_; }

  // Welcomed, and not closed since.
  bool connected() const { return connected_; }
  // Null if the master gives none.
  std::shared_ptr<const process::Lease> lease() const { return lease_; }
  // Whether attempts may begin.
  bool in_lease() const { return !terms_ || stop_at_.has_value(); }
  // Calls that hold this weakly can tell when the link is gone.
  std::weak_ptr<const void> lifetime() const { return lifetime_; }

  // How many bytes of output may be added now.
  size_t output_room() const;
  uint64_t channel_number() const { return channel_number_; }
  bool has_unacknowledged_reports() const;
  // The goodbye has been acknowledged.
  bool goodbye_acknowledged() const {
    return goodbye_said_ && unacknowledged_.empty();
  }

 private:
  class Receiver;

  struct Sent {
    uint64_t sequence;
    pool::TimePoint time;
    size_t output_bytes;
    // Serialized: cheaper than a copy, and seldom read. Empty for a heartbeat.
    std::string message;
    bool has_reports = false;
  };

  void Connect();
  void Receive(uint64_t channel_number, v1::MasterMessage& message);
  void HandleClose(uint64_t channel_number, const absl::Status& reason);
  void HandleWelcome(const v1::Welcome& welcome);
  // The master has heard what was sent at that time.
  void RenewLease(pool::TimePoint sent, pool::TimePoint now);
  pool::TimePoint next_connect() const;
  pool::TimePoint next_heartbeat() const;
  pool::TimePoint silence_deadline() const;
  void ReserveBatchBytes(size_t bytes);
  void SendBatch();
  void Send(v1::WorkerMessage message);

  const std::string& name() const { return routes_.front().name; }

  std::vector<Route> routes_;  // The first is in use.
  uint32_t replica_set_ = 0;
  const std::shared_ptr<Mailbox> mailbox_;
  const pool::Duration kill_grace_;
  Owner& owner_;
  const std::shared_ptr<MasterConnection*> lifetime_ =
      std::make_shared<MasterConnection*>(this);

  std::shared_ptr<MasterInbox> master_;  // Null between connections.
  uint64_t channel_number_ = 0;
  pool::TimePoint connect_at_;
  pool::Duration backoff_;
  bool connected_ = false;
  v1::Offer offer_;
  bool offer_sent_ = false;
  std::optional<v1::Credit> credit_sent_;

  std::optional<LeaseTerms> terms_;
  std::shared_ptr<process::Lease> lease_;
  std::optional<pool::TimePoint> stop_at_;  // None while there is no lease.
  pool::TimePoint hello_sent_at_;
  pool::TimePoint last_request_at_;  // When it last sent what must be answered.
  pool::TimePoint last_received_at_;

  v1::WorkerMessage batch_;
  int batch_size_ = 0;  // 0 is no limit.
  size_t batch_bytes_ = 0;
  size_t batch_output_bytes_ = 0;
  bool batch_needs_ack_ = false;  // It holds more than passing news.
  uint64_t last_sequence_ = 0;
  std::deque<Sent> unacknowledged_;
  size_t output_credit_ = 0;
  size_t output_in_flight_ = 0;  // The batch's included.
  bool goodbye_said_ = false;
};

}  // namespace drover::worker
