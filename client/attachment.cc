#include "drover/attachment.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "client/base/mutex.h"
#include "client/session.h"

namespace drover::client {
namespace {

constexpr std::chrono::seconds kUpdateTimeout{5};
constexpr std::chrono::seconds kDetachTimeout{1};
constexpr std::chrono::seconds kBetweenReleases{1};
// How long the server keeps the attachment after a Unix socket closes. It can
// be short, because such a socket stays closed only if the client has died,
// while a network may come back.
constexpr std::chrono::seconds kLocalLinger{10};

// Appends the ids to `ranges`, with consecutive ids joined into one range.
template <typename SortedIds>
void AddRanges(const SortedIds& ids,
               google::protobuf::RepeatedPtrField<v1::JobIdRange>& ranges) {
  v1::JobIdRange* range = nullptr;
  for (const JobId id : ids) {
    if (range == nullptr || id != range->last() + 1) {
      range = ranges.Add();
      range->set_first(id);
    }
    range->set_last(id);
  }
}

}  // namespace

// Implements Attachment. Its thread keeps the Attach stream open, and opens it
// again after an outage.
class Attachment::Keeper {
 public:
  Keeper(std::shared_ptr<Session> session, std::span<const JobId> existing,
         NoticeListener on_notice)
      : session_(std::move(session)),
        on_notice_(std::move(on_notice)),
        kept_(existing.begin(), existing.end()),
        thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  const std::string& name() const { return name_; }

  void Keep(std::span<const JobId> ids) {
    const MutexLock lock(mutex_);
    kept_.insert(ids.begin(), ids.end());
  }

  void Release(JobId id) {
    {
      const MutexLock lock(mutex_);
      if (kept_.erase(id) == 0) return;
      released_.push_back(id);
      if (Clock::now() < next_release_) return;
      next_release_ = Clock::now() + kBetweenReleases;
    }
    Flush({}).IgnoreError();
  }

  absl::Status SetSuspended(bool suspended) {
    {
      const MutexLock lock(mutex_);
      suspended_ = suspended;
    }
    return Flush({});
  }

  absl::Status Send(v1::UpdateAttachmentRequest& request,
                    const std::stop_token& stop, Transport::Limit limit) const {
    request.set_name(name_);
    v1::UpdateAttachmentResponse response;
    return session_->transport().Call(request, response, stop, limit);
  }

  void Detach() {
    std::call_once(detached_, [this] {
      thread_.request_stop();
      thread_.join();
      v1::UpdateAttachmentRequest request;
      request.set_detach(true);
      // If this fails, the server ends the attachment after its linger time.
      Send(request, {}, kDetachTimeout).IgnoreError();
    });
  }

 private:
  void Run(const std::stop_token& stop) {
    // If the stream fails for good, the jobs go on but are no longer kept.
    session_
        ->Retry(Session::Lifetime::kLong, stop, [&] { return Attach(stop); })
        .IgnoreError();
  }

  absl::Status Attach(const std::stop_token& stop) {
    v1::AttachRequest request;
    request.set_name(name_);
    if (session_->address().kind == Address::Kind::kUnix)
      request.mutable_linger()->set_seconds(kLocalLinger.count());
    {
      const MutexLock lock(mutex_);
      AddRanges(kept_, *request.mutable_keep());
    }
    // The server's messages are answered to show that this client is alive. One
    // that comes just after attaching or answering needs no answer, unless
    // there are updates to send.
    Clock::time_point answered_at = Clock::now();
    const Receiver<v1::AttachResponse> on_response = [&](const auto& response) {
      for (const v1::AttachmentNotice& notice : response.notices()) {
        if (on_notice_) on_notice_(notice);
      }
      if (HasUnsentUpdates() || Clock::now() - answered_at > kUpdateTimeout) {
        answered_at = Clock::now();
        Flush(stop).IgnoreError();
      }
      return true;
    };
    return session_->transport().Stream(request, on_response, stop);
  }

  bool HasUnsentUpdates() {
    const MutexLock lock(mutex_);
    return !released_.empty() || suspended_.has_value();
  }

  // Sends the unsent updates, if any, which also shows that this client is
  // alive. If that fails, they are kept for the next call.
  absl::Status Flush(const std::stop_token& stop) {
    const MutexLock in_order(flush_mutex_);
    v1::UpdateAttachmentRequest request;
    MutexLock lock(mutex_);
    std::vector<JobId> released = std::exchange(released_, {});
    const std::optional<bool> suspended = std::exchange(suspended_, {});
    lock.unlock();
    std::ranges::sort(released);
    AddRanges(released, *request.mutable_release());
    if (suspended) request.set_suspended(*suspended);
    absl::Status status = Send(request, stop, kUpdateTimeout);
    if (status.ok()) return status;
    lock.lock();
    released_.insert(released_.end(), released.begin(), released.end());
    if (!suspended_) suspended_ = suspended;
    return status;
  }

  const std::shared_ptr<Session> session_;
  const NoticeListener on_notice_;
  const std::string name_ = RandomName();
  std::once_flag detached_;
  // Is held throughout Flush, so that updates reach the server in order. It is
  // locked before mutex_.
  Mutex flush_mutex_;

  Mutex mutex_;
  absl::btree_set<JobId> kept_ DROVER_GUARDED_BY(mutex_);
  Clock::time_point next_release_ DROVER_GUARDED_BY(mutex_) =
      Clock::now() + kBetweenReleases;
  // These two are the updates that have not been sent to the server yet.
  std::vector<JobId> released_ DROVER_GUARDED_BY(mutex_);
  std::optional<bool> suspended_ DROVER_GUARDED_BY(mutex_);

  std::jthread thread_;
};

Attachment::Attachment(const Client& client, std::span<const JobId> existing,
                       NoticeListener on_notice)
    : keeper_(std::make_unique<Keeper>(client.session_, existing,
                                       std::move(on_notice))) {}

Attachment::~Attachment() { Detach(); }

const std::string& Attachment::name() const { return keeper_->name(); }

void Attachment::Keep(std::span<const JobId> scheduled) {
  keeper_->Keep(scheduled);
}

void Attachment::Release(JobId id) { keeper_->Release(id); }

absl::Status Attachment::SendInput(const v1::InputPiece& piece,
                                   const std::stop_token& stop) {
  v1::UpdateAttachmentRequest request;
  *request.mutable_input() = piece;
  return keeper_->Send(request, stop, std::nullopt);
}

absl::Status Attachment::SetSuspended(bool suspended) {
  return keeper_->SetSuspended(suspended);
}

void Attachment::Detach() { keeper_->Detach(); }

}  // namespace drover::client
