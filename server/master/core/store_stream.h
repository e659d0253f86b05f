// A stream that reads from the store, and sleeps until the feed has more for
// it.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "server/master/core/call.h"
#include "server/master/core/call_context.h"
#include "server/master/core/stream_share.h"

namespace drover {

template <typename Message>
class StoreStream : public Stream<Message>,
                    public Subscriber,
                    public std::enable_shared_from_this<StoreStream<Message>> {
 public:
  explicit StoreStream(const CallContext& context) : context_(context) {}

  void Next(Done<std::optional<Message>> done) final {
    std::unique_lock lock(mutex_);
    done_ = std::move(done);
    Resume(std::move(lock));
  }

  void Cancel() final { Abort(absl::CancelledError()); }

  void Abort(const absl::Status& reason) final {
    const auto self = this->shared_from_this();
    std::unique_lock lock(mutex_);
    end_.Update(reason);
    Rouse(std::move(lock));
    context_.commit_bus.Unsubscribe(this);
  }

  void Notify(std::span<const record::Change* const> events) final {
    Hear(events.empty() ? ChangeSpan()
                        : ChangeSpan{ChangeId(events.front()->id()),
                                     ChangeId(events.back()->id())});
  }

 protected:
  enum class Pulled { kMessage, kPullAgain, kCaughtUp, kEnd };

  // Does a bounded piece of work, on a reader, one call at a time. `message` is
  // sent for kMessage, and otherwise if the stream has been idle for long.
  virtual absl::StatusOr<Pulled> Pull(Message& message) = 0;

  absl::Status Subscribe(std::span<const JobId> jobs) {
    return context_.commit_bus.Subscribe(this->shared_from_this(), jobs);
  }

  absl::Status Subscribe(const CompiledFilter& topic) {
    const auto self = this->shared_from_this();
    return context_.commit_bus.Subscribe(
        self, topic, [self](ChangeSpan news) { self->Hear(news); });
  }

  // The span of the events of its jobs or its topic that it has been told of.
  ChangeSpan TakeNews() {
    const std::lock_guard lock(mutex_);
    return std::exchange(news_, {});
  }

  const CallContext context_;
  const StreamShare share_;

 private:
  // Proxies cut streams that are silent for much longer.
  static constexpr Duration kHeartbeat = std::chrono::seconds(15);

  void Hear(ChangeSpan news) {
    std::unique_lock lock(mutex_);
    notified_ = true;
    news_.Extend(news);
    Rouse(std::move(lock));
  }

  void Rouse(std::unique_lock<std::mutex> lock) {
    if (std::exchange(asleep_, false)) Resume(std::move(lock));
  }

  void Resume(std::unique_lock<std::mutex> lock) {
    notified_ = false;
    if (end_.ok())
      end_ = context_.readers.Post(
          [self = this->shared_from_this()] { self->Work(); });
    if (!end_.ok()) Answer(std::move(lock), absl::Status(end_));
  }

  void Work() {
    Message message;
    const absl::StatusOr<Pulled> pulled = Pull(message);
    std::unique_lock lock(mutex_);
    end_.Update(pulled.status());
    if (!end_.ok()) {
      Answer(std::move(lock), absl::Status(end_));
      // It may have subscribed just after it was aborted.
      context_.commit_bus.Unsubscribe(this);
    } else if (*pulled == Pulled::kEnd) {
      Answer(std::move(lock), std::optional<Message>());
    } else if (*pulled == Pulled::kMessage || heartbeat_due_) {
      Answer(std::move(lock), std::optional(std::move(message)));
    } else {
      if (!alarm_)
        alarm_ = context_.alarms.PostAfter(
            kHeartbeat, [self = this->shared_from_this()] { self->Beat(); });
      asleep_ = true;
      if (*pulled == Pulled::kPullAgain || notified_) Rouse(std::move(lock));
    }
  }

  void Beat() {
    std::unique_lock lock(mutex_);
    heartbeat_due_ = alarm_.has_value();
    Rouse(std::move(lock));
  }

  void Answer(std::unique_lock<std::mutex> lock,
              absl::StatusOr<std::optional<Message>> answer) {
    const auto done = std::exchange(done_, nullptr);
    const auto alarm = std::exchange(alarm_, std::nullopt);
    heartbeat_due_ = false;
    lock.unlock();
    if (alarm) context_.alarms.Cancel(*alarm);
    done(std::move(answer));
  }

  std::mutex mutex_;
  // All guarded by mutex_.
  Done<std::optional<Message>> done_;
  absl::Status end_;
  // It owes an answer, and no Work is posted or running.
  bool asleep_ = false;
  // Since the last Work was posted.
  bool notified_ = false;
  ChangeSpan news_;
  std::optional<Executor::Alarm> alarm_;
  bool heartbeat_due_ = false;
};

}  // namespace drover
