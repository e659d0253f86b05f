// The base class of the master's streaming calls. A stream makes each message
// on a reader thread when the client asks for it. When it has nothing to send,
// it holds no thread, and sleeps until it is notified of something new.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "client/base/mutex.h"
#include "server/master/core/call.h"
#include "server/master/core/core_context.h"

namespace drover {

// How many StoreStreams the process has, of all types of message.
inline std::atomic<size_t> open_store_streams = 0;

template <typename Message>
class StoreStream : public Stream<Message>,
                    public Subscriber,
                    public std::enable_shared_from_this<StoreStream<Message>> {
 public:
  explicit StoreStream(CoreContext& context) : context_(context) {
    ++open_store_streams;
  }
  ~StoreStream() override { --open_store_streams; }

  void Next(Done<std::optional<Message>> done) final {
    mutex_.lock();
    done_ = std::move(done);
    PostPullAndUnlock();
  }

  void Cancel() final { Abort(absl::CancelledError()); }

  void Abort(const absl::Status& reason) final {
    const auto self = this->shared_from_this();
    mutex_.lock();
    error_.Update(reason);
    WakeAndUnlock();
    context_.commit_bus.Unsubscribe(this);
  }

  void Notify(std::span<const record::Change* const> events) final {
    NotifySpan(events.empty() ? ChangeSpan()
                              : ChangeSpan{ChangeId(events.front()->id()),
                                           ChangeId(events.back()->id())});
  }

 protected:
  enum class PullResult {
    kMessage,    // The message is ready to send.
    kPullAgain,  // There is no message yet, but there is more work to do.
    kCaughtUp,   // There is nothing to do until the next notification.
    kEnd         // The stream is complete.
  };

  // Does a bounded amount of work towards the next message. It runs on a reader
  // thread, never twice at once. When a heartbeat is due, `message` is sent
  // even after kPullAgain or kCaughtUp.
  virtual absl::StatusOr<PullResult> Pull(Message& message) = 0;

  // These subscribe the stream to the commit bus: see CommitBus::Subscribe.
  absl::Status Subscribe(std::span<const JobId> jobs) {
    return context_.commit_bus.Subscribe(this->shared_from_this(), jobs);
  }

  absl::Status Subscribe(const CompiledFilter& filter) {
    const auto self = this->shared_from_this();
    return context_.commit_bus.Subscribe(
        self, filter, [self](ChangeSpan span) { self->NotifySpan(span); });
  }

  // Returns a span that covers the events that the stream has been notified of
  // since the last call.
  ChangeSpan TakeNotifiedSpan() {
    const MutexLock lock(mutex_);
    return std::exchange(notified_span_, {});
  }

  // Returns the size at which a stream stops adding to a message. A client that
  // stops reading leaves one message in memory, so the streams share 16 MiB,
  // though each gets at least 8 KiB.
  static size_t FullMessageBytes() {
    return std::clamp<size_t>(16 * kMiB / open_store_streams, 8192,
                              kFullReplyBytes);
  }

  CoreContext& context_;

 private:
  // Proxies cut streams that are silent for much longer than this.
  static constexpr Duration kHeartbeat = std::chrono::seconds(15);

  void NotifySpan(ChangeSpan span) {
    mutex_.lock();
    notified_ = true;
    notified_span_.Extend(span);
    WakeAndUnlock();
  }

  void OnHeartbeatAlarm() {
    mutex_.lock();
    // The alarm may fire just after an answer has cancelled it.
    heartbeat_due_ = heartbeat_alarm_.has_value();
    WakeAndUnlock();
  }

  void RunPull() {
    Message message;
    const absl::StatusOr<PullResult> pulled = Pull(message);
    mutex_.lock();
    error_.Update(pulled.status());
    if (!error_.ok()) {
      AnswerAndUnlock(absl::Status(error_));
      // Pull may have subscribed just after Abort unsubscribed.
      return context_.commit_bus.Unsubscribe(this);
    }
    if (*pulled == PullResult::kEnd)
      return AnswerAndUnlock(std::optional<Message>());
    if (*pulled == PullResult::kMessage || heartbeat_due_)
      return AnswerAndUnlock(std::optional(std::move(message)));
    if (!heartbeat_alarm_) {
      heartbeat_alarm_ = context_.alarms.PostAfter(
          kHeartbeat,
          [self = this->shared_from_this()] { self->OnHeartbeatAlarm(); });
    }
    if (*pulled == PullResult::kPullAgain || notified_)
      return PostPullAndUnlock();
    asleep_ = true;
    mutex_.unlock();
  }

  // The next three functions release the mutex themselves, because each may
  // call `done_`, which must run under no lock.
  void WakeAndUnlock() DROVER_RELEASES(mutex_) {
    if (std::exchange(asleep_, false)) return PostPullAndUnlock();
    mutex_.unlock();
  }

  void PostPullAndUnlock() DROVER_RELEASES(mutex_) {
    notified_ = false;
    if (error_.ok()) {
      error_ = context_.readers.Post(
          [self = this->shared_from_this()] { self->RunPull(); });
    }
    if (!error_.ok()) return AnswerAndUnlock(absl::Status(error_));
    mutex_.unlock();
  }

  void AnswerAndUnlock(absl::StatusOr<std::optional<Message>> answer)
      DROVER_RELEASES(mutex_) {
    const auto done = std::exchange(done_, nullptr);
    const auto alarm = std::exchange(heartbeat_alarm_, std::nullopt);
    heartbeat_due_ = false;
    mutex_.unlock();
    if (alarm) context_.alarms.Cancel(*alarm);
    done(std::move(answer));
  }

  Mutex mutex_;
  // The callback of the Next that has not been answered yet, if there is one.
  Done<std::optional<Message>> done_ DROVER_GUARDED_BY(mutex_);
  // The first error, which is the answer to every later Next.
  absl::Status error_ DROVER_GUARDED_BY(mutex_);
  // Whether a Next is unanswered while no RunPull is posted or running.
  bool asleep_ DROVER_GUARDED_BY(mutex_) = false;
  // Whether a notification has come since RunPull was last posted.
  bool notified_ DROVER_GUARDED_BY(mutex_) = false;
  ChangeSpan notified_span_ DROVER_GUARDED_BY(mutex_);
  std::optional<Executor::Alarm> heartbeat_alarm_ DROVER_GUARDED_BY(mutex_);
  bool heartbeat_due_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover
