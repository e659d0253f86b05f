// The worker's end of the channel to one master.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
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

// Keeps a channel open to one master, reconnecting when it closes. It batches
// outgoing reports and output, keeps them until they are acknowledged, keeps
// the unacknowledged output within the master's credit, and renews the lease.
// Used only on the dispatcher thread.
class MasterConnection {
 public:
  // What a connection needs from its MasterSession.
  class Owner {
   public:
    // Returns a Hello that lists every assignment whose last report has not yet
    // been passed to Add.
    virtual v1::Hello Hello() const = 0;
    virtual v1::Credit Credit() const = 0;
    // Handles a message whose `welcome` and `acknowledged` have been processed.
    virtual void Receive(v1::MasterMessage& message) = 0;
    // Called when the lease runs out, as the master may soon reassign the jobs.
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

  // Sets what the worker offers to run. Must be called before the first Flush.
  void SetOffer(const v1::Offer& offer);

  // Goes on from an earlier process's connection, with its lease and its
  // replica set. Must be called before the first Flush.
  void TakeOver(v1::Hello::Takeover how, std::shared_ptr<process::Lease> lease,
                uint32_t replica_set);

  // These add an item to the outgoing batch, which is first sent if it is full.
  void Add(std::unique_ptr<v1::Report> report);
  void Add(v1::Output output);
  void Add(v1::AttachmentNotice notice);
  // A finding answers a master's Inspection. It is dropped if the channel that
  // brought the question has closed.
  void Add(v1::Finding finding, uint64_t channel_number);
  // Calls `done` when the master has made durable the report or output that was
  // added last. If this object is destroyed first, it calls `done` then, unless
  // ForgetUnacknowledged has been called.
  void WhenAcknowledged(std::function<void()> done);
  void ForgetUnacknowledged();
  // Sends the batch with a goodbye. Anything added afterwards is dropped.
  void SayGoodbye();
  // Sends the batch and asks for an acknowledgement. Returns the sequence
  // number to give to `acknowledged`.
  uint64_t Ping();

  // Gives up the lease if it has run out, and closes a channel that is silent.
  void CheckDeadlines(pool::TimePoint now);
  // Sends the batch and any change of credit. Also sends a heartbeat, or
  // reconnects, if that is due.
  void Flush(pool::TimePoint now);
  // When CheckDeadlines and Flush must next be called.
  pool::TimePoint next_deadline() const;

  // The name of the address that is in use.
  const std::string& name() const { return addresses_.front().name; }
  // Adds the addresses of `other` that this connection lacks.
  void AddAddressesOf(const MasterConnection& other);
  // Returns false, and keeps the address, if it is the only one left.
  bool RemoveAddress(const std::string& dropped);
  // This is the same for all replicas of a master, and 0 if it has none.
  uint32_t replica_set() const { return replica_set_; }

  // Whether the master has sent a welcome on the current channel.
  bool connected() const { return *connected_; }
  // The same, for other threads.
  std::shared_ptr<const std::atomic<bool>> connected_flag() const {
    return connected_;
  }
  // Null if the master gives no lease.
  std::shared_ptr<const process::Lease> lease() const { return lease_; }
  // True while the lease is valid, or if the master gives none.
  bool may_start_attempts() const { return !terms_ || stop_at_.has_value(); }
  // Expires when this object is destroyed, which a callback can check for.
  std::weak_ptr<const void> lifetime() const { return lifetime_; }

  // How many bytes of output may be added now.
  size_t output_room() const;
  // Identifies the current channel. It rises each time that a channel closes.
  uint64_t channel_number() const { return channel_number_; }
  bool acknowledged(uint64_t sequence) const {
    return unacknowledged_.empty() ||
           unacknowledged_.front().sequence > sequence;
  }
  bool has_unacknowledged_reports() const;
  bool goodbye_acknowledged() const {
    return goodbye_said_ && unacknowledged_.empty();
  }

 private:
  class Receiver;

  // An address of the master. A connection has at least one, and more if the
  // master has replicas. They are tried in turn.
  struct MasterAddress {
    std::string name;
    std::shared_ptr<Endpoint> endpoint;
    absl::Status last_error;  // The last error that was logged.
  };

  // An unacknowledged message, which was sent or is waiting for a channel.
  struct Sent {
    uint64_t sequence;
    pool::TimePoint time;
    size_t output_bytes;
    // Kept serialized, which is cheaper than a copy, as it is read only after a
    // reconnect. Empty for a heartbeat.
    std::string message;
    bool has_reports = false;
    std::vector<std::function<void()>> on_acknowledged;
  };

  void Connect();
  void Receive(uint64_t channel_number, v1::MasterMessage& message);
  void HandleClose(uint64_t channel_number, const absl::Status& reason);
  void HandleWelcome(const v1::Welcome& welcome);
  // Extends the lease, as the master has answered a message sent at `sent`.
  void RenewLease(pool::TimePoint sent, pool::TimePoint now);
  pool::TimePoint next_connect() const;
  pool::TimePoint next_heartbeat() const;
  pool::TimePoint silence_deadline() const;
  // Counts an item towards the batch's size, first sending the batch if full.
  void ReserveBatchBytes(size_t bytes);
  void SendBatch();
  void Send(v1::WorkerMessage message);

  std::vector<MasterAddress> addresses_;  // The first is in use.
  uint32_t replica_set_ = 0;
  const std::shared_ptr<Mailbox> mailbox_;
  const pool::Duration kill_grace_;
  Owner& owner_;
  const std::shared_ptr<MasterConnection*> lifetime_ =
      std::make_shared<MasterConnection*>(this);

  std::shared_ptr<MasterInbox> master_;  // Null while no channel is open.
  uint64_t channel_number_ = 0;
  pool::TimePoint connect_at_;
  pool::Duration backoff_;
  const std::shared_ptr<std::atomic<bool>> connected_ =
      std::make_shared<std::atomic<bool>>(false);
  v1::Hello::Takeover takeover_ = v1::Hello::TAKEOVER_UNSPECIFIED;
  v1::Offer offer_;
  bool offer_sent_ = false;
  std::optional<v1::Credit> credit_sent_;

  // Unset until a master gives a lease.
  std::optional<LeaseTerms> terms_;
  std::shared_ptr<process::Lease> lease_;
  // When to stop the attempts. Unset while there is no valid lease.
  std::optional<pool::TimePoint> stop_at_;
  pool::TimePoint hello_sent_at_;
  // When a message that needs an answer was last sent.
  pool::TimePoint last_request_at_;
  pool::TimePoint last_received_at_;

  v1::WorkerMessage batch_;
  int batch_size_ = 0;  // The most reports in a batch, or 0 for no limit.
  size_t batch_bytes_ = 0;
  size_t batch_output_bytes_ = 0;
  // The batch has items that must be sent again if they are lost.
  bool batch_needs_ack_ = false;
  std::vector<std::function<void()>> batch_on_acknowledged_;
  uint64_t last_sequence_ = 0;
  std::deque<Sent> unacknowledged_;
  size_t output_credit_ = 0;
  // Unacknowledged bytes of output, including those in batch_.
  size_t output_in_flight_ = 0;
  bool goodbye_said_ = false;
};

}  // namespace drover::worker
