#include "server/worker/client_input.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/base/status_macros.h"
#include "server/model/failure.h"
#include "server/worker/saved_values.h"

namespace drover::worker {
namespace {

constexpr char kClientGone[] =
    "its standard input came from a client that has gone";
constexpr char kInputSpent[] =
    "an earlier attempt has read from its standard input, which cannot be "
    "replayed, so it is not run again";
constexpr int kPollMilliseconds = 100;
// How long Finish waits for the client, which may have been suspended.
constexpr int kAnswerMilliseconds = 2000;

// Connects to the client's abstract socket. Fails unless the listener runs as
// this user or as root, because anyone can take the name of an abstract socket
// once its owner has gone.
Descriptor ConnectToClient(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  Descriptor connection(
      socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length) != 0 ||
      getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) !=
          0 ||
      (peer.uid != geteuid() && peer.uid != 0)) {
    return {};
  }
  return connection;
}

bool AwaitReadable(int fd, int milliseconds) {
  pollfd readable{.fd = fd, .events = POLLIN};
  return poll(&readable, 1, milliseconds) > 0;
}

// A client answers with one byte, which is an InputUse, and may attach a
// descriptor.
struct ClientAnswer {
  v1::Result::InputUse use;
  Descriptor input;
};

std::optional<ClientAnswer> ReceiveAnswer(int socket) {
  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &part,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) != 1) return std::nullopt;
  int fd = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message))
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  return ClientAnswer{v1::Result::InputUse_IsValid(byte)
                          ? static_cast<v1::Result::InputUse>(byte)
                          : v1::Result::SPENT,
                      Descriptor(fd)};
}

absl::Status SetUpError() {
  return absl::ErrnoToStatus(errno, "its standard input cannot be set up");
}

}  // namespace

absl::Status ClientInput::Open(process::Command& command) {
  opening_ = true;
  const absl::Cleanup opened = [this] { opening_ = false; };
  DROVER_ASSIGN_OR_RETURN(const bool is_shared, OpenShared());
  if (!is_shared) DROVER_RETURN_IF_ERROR(OpenStream());
  command.streams_stdin = source_ == Source::kStream;
  command.stdin_descriptor = input_.get();
  // This is the one descriptor that Finish needs.
  command.keeping->descriptor = is_shared ? socket_.get() : input_.get();
  return absl::OkStatus();
}

void ClientInput::Reopen(const process::Helper& helper, Descriptor kept) {
  source_ = static_cast<Source>(SavedIn(helper, Saved::kInputSource).load());
  (source_ == Source::kShared ? socket_ : input_) = std::move(kept);
}

void ClientInput::SetHelper(std::shared_ptr<const process::Helper> helper) {
  if (helper != nullptr)
    SavedIn(*helper, Saved::kInputSource) = static_cast<int64_t>(source_);
  const MutexLock lock(mutex_);
  if (source_ == Source::kStream) helper_ = std::move(helper);
}

absl::StatusOr<bool> ClientInput::OpenShared() {
  const v1::Attachment& attachment = assignment_.attachment();
  if (attachment.input_socket().empty()) return false;
  Descriptor client = ConnectToClient(attachment.input_socket());
  // The attachment's name is a secret, without which the client does not
  // answer.
  if (!client.valid() || send(client.get(), attachment.name().data(),
                              attachment.name().size(), MSG_NOSIGNAL) < 0) {
    return false;
  }
  while (!AwaitReadable(client.get(), kPollMilliseconds)) {
    if (stopped()) return absl::CancelledError();
  }
  std::optional<ClientAnswer> answer = ReceiveAnswer(client.get());
  if (answer && answer->use == v1::Result::SPENT)
    return absl::DataLossError(kInputSpent);
  if (!answer || !answer->input.valid()) return false;
  socket_ = std::move(client);
  input_ = std::move(answer->input);
  source_ = Source::kShared;
  return true;
}

absl::Status ClientInput::OpenStream() {
  MutexLock lock(mutex_);
  awaits_first_piece_ = true;
  callbacks_.on_wanted();
  while (!piece_ && !detached_ && !stopped_) changed_.wait(lock);
  awaits_first_piece_ = false;
  if (stopped_) return absl::CancelledError();
  // The command may run without its client, unless an earlier attempt may have
  // read some of the input.
  if (!piece_) {
    return assignment_.input_in_doubt() ? absl::DataLossError(kClientGone)
                                        : OpenUnreadable();
  }
  if (!piece_->problem().empty()) return absl::DataLossError(piece_->problem());
  source_ = Source::kStream;
  return absl::OkStatus();
}

// Used when the client has gone. Many commands never read their input, and
// those should still run. So the command gets a socket whose first read fails,
// and Finish checks whether that error was consumed.
absl::Status ClientInput::OpenUnreadable() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SetUpError();
  input_ = Descriptor(ends[0]);
  // Closing this end with a byte unread makes the command's end report a reset.
  const Descriptor other(ends[1]);
  if (write(input_.get(), "", 1) != 1) return SetUpError();
  source_ = Source::kUnreadable;
  return absl::OkStatus();
}

void ClientInput::Finish(v1::Result& result) {
  Stop();
  v1::Result::InputUse use = v1::Result::INPUT_USE_UNSPECIFIED;
  if (source_ == Source::kShared) {
    std::optional<ClientAnswer> answer;
    // Ask the client how much was read. Without an answer, assume the worst.
    if (send(socket_.get(), "", 1, MSG_NOSIGNAL) == 1 &&
        AwaitReadable(socket_.get(), kAnswerMilliseconds)) {
      answer = ReceiveAnswer(socket_.get());
    }
    use = answer ? answer->use : v1::Result::SPENT;
  } else if (source_ == Source::kUnreadable) {
    pollfd event{.fd = input_.get()};
    poll(&event, 1, 0);
    // The error is gone only if the command has tried to read.
    if ((event.revents & POLLERR) == 0)
      SetFailure(v1::Failure::INPUT_LOST, kClientGone, result);
  }
  input_ = Descriptor();
  socket_ = Descriptor();

  const MutexLock lock(mutex_);
  if (const auto helper = std::exchange(helper_, nullptr)) {
    use = static_cast<v1::Result::InputUse>(
        SavedIn(*helper, Saved::kInputUse).load());
    if (helper->state().input_lost) {
      SetFailure(v1::Failure::INPUT_LOST,
                 problem_.empty() ? kClientGone : problem_, result);
    }
  }
  const bool lost = result.failure().reason() == v1::Failure::INPUT_LOST;
  result.set_input_use(lost ? v1::Result::SPENT : use);
}

void ClientInput::Update() {
  MutexLock lock(mutex_);
  if (Supply()) callbacks_.on_wanted();
  const bool lost = helper_ != nullptr && helper_->state().input_lost;
  lock.unlock();
  if (lost) callbacks_.on_lost();
}

std::optional<int64_t> ClientInput::WantedByHelper() const {
  if (helper_ == nullptr || stopped_ || !problem_.empty() ||
      !helper_->state().wants_input) {
    return std::nullopt;
  }
  return helper_->state().input_received;
}

bool ClientInput::Supply() {
  const std::optional<int64_t> offset = WantedByHelper();
  if (!offset) return false;
  std::optional<v1::InputPiece> piece = std::exchange(piece_, std::nullopt);
  if (!piece && detached_) piece.emplace().set_problem(kClientGone);
  if (piece && !piece->problem().empty()) {
    problem_ = piece->problem();
    helper_->CutInput();
    return false;
  }
  // A client that has no input yet answers with an empty piece.
  if (!piece || (piece->data().empty() && !piece->end()))
    return std::exchange(requested_, offset) != offset;
  if (piece->offset() + std::ssize(piece->data()) > 0) {
    SavedIn(*helper_, Saved::kInputUse) =
        piece->spent() ? v1::Result::SPENT : v1::Result::REPLAYABLE;
  }
  requested_ = offset;
  helper_->SendInput(piece->offset(), piece->data(), piece->end());
  return false;
}

void ClientInput::Receive(v1::InputPiece piece) {
  const MutexLock lock(mutex_);
  if (piece.offset() == requested_) requested_.reset();
  if (piece.offset() != (awaits_first_piece_ ? 0 : WantedByHelper())) return;
  piece_ = std::move(piece);
  changed_.notify_all();
  if (Supply()) callbacks_.on_wanted();
}

void ClientInput::NoteClientGone() {
  const MutexLock lock(mutex_);
  detached_ = true;
  changed_.notify_all();
  Supply();
}

void ClientInput::Stop() {
  const MutexLock lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

bool ClientInput::stopped() const {
  const MutexLock lock(mutex_);
  return stopped_;
}

std::optional<int64_t> ClientInput::wanted() const {
  const MutexLock lock(mutex_);
  if (detached_ || piece_) return std::nullopt;
  return awaits_first_piece_ ? 0 : WantedByHelper();
}

}  // namespace drover::worker
