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

// The state of an Attachment. Its thread keeps the Attach stream open, and
// opens it again after an outage.
struct Attachment::Keeper {
  Keeper(std::shared_ptr<Session> shared_session,
         std::span<const JobId> existing, NoticeListener listener)
      : session(std::move(shared_session)),
        on_notice(std::move(listener)),
        kept(existing.begin(), existing.end()),
        thread([this](const std::stop_token& stop) { Run(stop); }) {}

  void Run(const std::stop_token& stop) {
    // If the stream fails for good, the jobs go on but are no longer kept.
    session->Retry(Session::Lifetime::kLong, stop, [&] { return Attach(stop); })
        .IgnoreError();
  }

  absl::Status Attach(const std::stop_token& stop) {
    v1::AttachRequest request;
    request.set_name(name);
    if (session->is_local())
      request.mutable_linger()->set_seconds(kLocalLinger.count());
    {
      const MutexLock lock(mutex);
      AddRanges(kept, *request.mutable_keep());
    }
    // The server's messages are answered to show that this client is alive. One
    // that comes just after attaching or answering needs no answer, unless
    // there are updates to send.
    Clock::time_point answered_at = Clock::now();
    const Receiver<v1::AttachResponse> on_response = [&](const auto& response) {
      for (const v1::AttachmentNotice& notice : response.notices()) {
        if (on_notice) on_notice(notice);
      }
      if (HasUnsentUpdates() || Clock::now() - answered_at > kUpdateTimeout) {
        answered_at = Clock::now();
        Flush(stop).IgnoreError();
      }
      return true;
    };
    return session->transport().Stream(&Stub::Attach, request, on_response,
                                       stop);
  }

  absl::Status Send(v1::UpdateAttachmentRequest& request,
                    const std::stop_token& stop,
                    Transport::Timeout timeout) const {
    request.set_name(name);
    const Transport& transport = session->transport();
    return transport.Call(&Stub::UpdateAttachment, request, stop, timeout)
        .status();
  }

  bool HasUnsentUpdates() {
    const MutexLock lock(mutex);
    return !released.empty() || suspended.has_value();
  }

  // Sends the unsent updates, if any, which also shows that this client is
  // alive. If that fails, they are kept for the next call.
  absl::Status Flush(const std::stop_token& stop) {
    const MutexLock in_order(flush_mutex);
    v1::UpdateAttachmentRequest request;
    MutexLock lock(mutex);
    std::vector<JobId> ids = std::exchange(released, {});
    const std::optional<bool> suspend = std::exchange(suspended, {});
    lock.unlock();
    std::ranges::sort(ids);
    AddRanges(ids, *request.mutable_release());
    if (suspend) request.set_suspended(*suspend);
    absl::Status status = Send(request, stop, kUpdateTimeout);
    if (status.ok()) return status;
    lock.lock();
    released.insert(released.end(), ids.begin(), ids.end());
    if (!suspended) suspended = suspend;
    return status;
  }

  const std::shared_ptr<Session> session;
  const NoticeListener on_notice;
  const std::string name = RandomName();
  std::once_flag detached;
  // Is held throughout Flush, so that updates reach the server in order. It is
  // locked before `mutex`.
  Mutex flush_mutex;

  Mutex mutex;
  absl::btree_set<JobId> kept DROVER_GUARDED_BY(mutex);
  Clock::time_point next_release DROVER_GUARDED_BY(mutex) =
      Clock::now() + kBetweenReleases;
  // These two are the updates that have not been sent to the server yet.
  std::vector<JobId> released DROVER_GUARDED_BY(mutex);
  std::optional<bool> suspended DROVER_GUARDED_BY(mutex);

  std::jthread thread;
};

Attachment::Attachment(const Client& client, std::span<const JobId> existing,
                       NoticeListener on_notice)
    : keeper_(std::make_unique<Keeper>(client.session_, existing,
                                       std::move(on_notice))) {}

Attachment::~Attachment() { Detach(); }

const std::string& Attachment::name() const { return keeper_->name; }

void Attachment::Keep(std::span<const JobId> scheduled) {
  const MutexLock lock(keeper_->mutex);
  keeper_->kept.insert(scheduled.begin(), scheduled.end());
}

void Attachment::Release(JobId id) {
  MutexLock lock(keeper_->mutex);
  if (keeper_->kept.erase(id) == 0) return;
  keeper_->released.push_back(id);
  if (Clock::now() < keeper_->next_release) return;
  keeper_->next_release = Clock::now() + kBetweenReleases;
  lock.unlock();
  keeper_->Flush({}).IgnoreError();
}

absl::Status Attachment::SendInput(const v1::InputPiece& piece,
                                   const std::stop_token& stop) {
  v1::UpdateAttachmentRequest request;
  *request.mutable_input() = piece;
  return keeper_->Send(request, stop, std::nullopt);
}

absl::Status Attachment::SetSuspended(bool suspended) {
  MutexLock lock(keeper_->mutex);
  keeper_->suspended = suspended;
  lock.unlock();
  return keeper_->Flush({});
}

void Attachment::Detach() {
  std::call_once(keeper_->detached, [this] {
    keeper_->thread.request_stop();
    keeper_->thread.join();
    v1::UpdateAttachmentRequest request;
    request.set_detach(true);
    // If this fails, the server ends the attachment after its linger time.
    keeper_->Send(request, {}, kDetachTimeout).IgnoreError();
  });
}

}  // namespace drover::client
