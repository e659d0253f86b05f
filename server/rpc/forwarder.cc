#include "server/rpc/forwarder.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <system_error>
#include <utility>

#include "client/base/status_macros.h"

namespace drover {
namespace {

constexpr char kCannotForward[] = "cannot forward a connection";

enum class Copied { kAllThatCanBe, kSome, kToTheEnd };

// Copies a bounded amount, so that a busy pair does not hold up the others.
Copied CopySome(int from, int to) {
  constexpr int kRounds = 16;
  std::array<char, size_t{64} << 10> buffer;
  for (int round = 0; round < kRounds; ++round) {
    const ssize_t size =
        recv(from, buffer.data(), buffer.size(), MSG_PEEK | MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return Copied::kAllThatCanBe;
    if (size <= 0) return Copied::kToTheEnd;
    const ssize_t sent =
        send(to, buffer.data(), size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) return Copied::kAllThatCanBe;
    // Bytes for a socket that has closed are dropped. The pair stays, because
    // that socket may have sent its last bytes just before.
    recv(from, buffer.data(), sent < 0 ? size : sent, MSG_DONTWAIT);
  }
  return Copied::kSome;
}

}  // namespace

Forwarder::~Forwarder() {
  thread_.request_stop();
  MutexLock lock(mutex_);
  if (wake_.valid()) eventfd_write(wake_.get(), 1);
  lock.unlock();
  thread_ = {};
  lock.lock();
  for (const auto& [id, pair] : pairs_) {
    CopySome(pair[0].get(), pair[1].get());
    CopySome(pair[1].get(), pair[0].get());
  }
}

absl::Status Forwarder::Add(Descriptor one, Descriptor other) {
  const MutexLock lock(mutex_);
  if (!thread_.joinable()) DROVER_RETURN_IF_ERROR(Start());
  Pair pair = {std::move(one), std::move(other)};
  if (!Watch(EPOLL_CTL_ADD, ++last_id_, pair))
    return absl::ErrnoToStatus(errno, kCannotForward);
  pairs_.emplace(last_id_, std::move(pair));
  return absl::OkStatus();
}

absl::Status Forwarder::Start() {
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  wake_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  epoll_event woken{.events = EPOLLIN, .data = {.u64 = 0}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wake_.get(), &woken) != 0)
    return absl::ErrnoToStatus(errno, kCannotForward);
  try {
    thread_ =
        std::jthread([this, events = epoll_.get()](
                         const std::stop_token& stop) { Run(stop, events); });
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), kCannotForward);
  }
  pthread_setname_np(thread_.native_handle(), "drover-forward");
  return absl::OkStatus();
}

bool Forwarder::Watch(int operation, uint64_t id, const Pair& pair) {
  epoll_event wanted{.events = EPOLLIN | EPOLLOUT | EPOLLET,
                     .data = {.u64 = id}};
  return epoll_ctl(epoll_.get(), operation, pair[0].get(), &wanted) == 0 &&
         epoll_ctl(epoll_.get(), operation, pair[1].get(), &wanted) == 0;
}

void Forwarder::Run(const std::stop_token& stop, int events) {
  std::array<epoll_event, 64> ready{};
  while (!stop.stop_requested()) {
    const int count = epoll_wait(events, ready.data(), ready.size(), -1);
    for (const epoll_event& event :
         std::span(ready).first(std::max(count, 0))) {
      const MutexLock lock(mutex_);
      Serve(event.data.u64);
    }
  }
}

void Forwarder::Serve(uint64_t id) {
  const auto found = pairs_.find(id);
  if (found == pairs_.end()) return;
  const Pair& pair = found->second;
  const Copied forth = CopySome(pair[0].get(), pair[1].get());
  const Copied back = CopySome(pair[1].get(), pair[0].get());
  if (forth == Copied::kToTheEnd || back == Copied::kToTheEnd) {
    pairs_.erase(found);
  } else if (forth == Copied::kSome || back == Copied::kSome) {
    Watch(EPOLL_CTL_MOD, id, pair);
  }
}

}  // namespace drover
