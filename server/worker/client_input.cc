#include "server/worker/client_input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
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

absl::StatusOr<int> ClientInput::Open() {
  opening_ = true;
  const absl::Cleanup opened = [this] { opening_ = false; };
  DROVER_ASSIGN_OR_RETURN(const std::optional<int> shared, OpenShared());
  if (shared) return *shared;
  return OpenStream();
}

absl::StatusOr<std::optional<int>> ClientInput::OpenShared() {
  const v1::Attachment& attachment = assignment_.attachment();
  if (attachment.input_socket().empty()) return std::nullopt;
  Descriptor client = ConnectToClient(attachment.input_socket());
  // The attachment's name is a secret, without which the client does not
  // answer.
  if (!client.valid() || send(client.get(), attachment.name().data(),
                              attachment.name().size(), MSG_NOSIGNAL) < 0) {
    return std::nullopt;
  }
  while (!AwaitReadable(client.get(), kPollMilliseconds)) {
    if (stopped()) return absl::CancelledError();
  }
  std::optional<ClientAnswer> answer = ReceiveAnswer(client.get());
  if (answer && answer->use == v1::Result::SPENT)
    return absl::DataLossError(kInputSpent);
  if (!answer || !answer->input.valid()) return std::nullopt;
  socket_ = std::move(client);
  input_ = std::move(answer->input);
  return input_.get();
}

absl::StatusOr<int> ClientInput::OpenStream() {
  RequestPiece(0);
  std::optional<v1::InputPiece> first = AwaitPiece();
  if (!first) return absl::CancelledError();
  // The command may run without its client, unless an earlier attempt may have
  // read some of the input.
  if (first->problem() == kClientGone && !assignment_.input_in_doubt())
    return OpenUnreadable();
  if (!first->problem().empty()) return absl::DataLossError(first->problem());

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SetUpError();
  input_ = Descriptor(ends[0]);
  pipe_writer_ = Descriptor(ends[1]);
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  wake_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  if (!wake_.valid()) return SetUpError();
  pump_thread_ = std::thread(&ClientInput::PumpPipe, this, *std::move(first));
  return input_.get();
}

// Used when the client has gone. Many commands never read their input, and
// those should still run. So the command gets a socket whose first read fails,
// and Finish checks whether that error was consumed.
absl::StatusOr<int> ClientInput::OpenUnreadable() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SetUpError();
  input_ = Descriptor(ends[0]);
  // Closing this end with a byte unread makes the command's end report a reset.
  const Descriptor other(ends[1]);
  if (write(input_.get(), "", 1) != 1) return SetUpError();
  unreadable_ = true;
  return input_.get();
}

void ClientInput::Finish(v1::Result& result) {
  Stop();
  if (pump_thread_.joinable()) {
    eventfd_write(wake_.get(), 1);
    pump_thread_.join();
  }
  if (socket_.valid()) {
    std::optional<ClientAnswer> answer;
    // Ask the client how much was read. Without an answer, assume the worst.
    if (send(socket_.get(), "", 1, MSG_NOSIGNAL) == 1 &&
        AwaitReadable(socket_.get(), kAnswerMilliseconds)) {
      answer = ReceiveAnswer(socket_.get());
    }
    use_ = answer ? answer->use : v1::Result::SPENT;
  }
  if (unreadable_) {
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(input_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    // The error is gone only if the command has tried to read.
    if (error == 0) problem_ = kClientGone;
  }
  if (!problem_.empty()) SetFailure(v1::Failure::INPUT_LOST, problem_, result);
  const bool lost = result.failure().reason() == v1::Failure::INPUT_LOST;
  result.set_input_use(lost ? v1::Result::SPENT : use_);
  for (Descriptor* each : {&input_, &socket_, &pipe_writer_, &wake_})
    *each = Descriptor();
}

void ClientInput::PumpPipe(v1::InputPiece piece) {
  while (piece.problem().empty()) {
    const int64_t end = piece.offset() + std::ssize(piece.data());
    if (end > 0)
      use_ = piece.spent() ? v1::Result::SPENT : v1::Result::REPLAYABLE;
    // Request the next piece now, so that it travels while this one is written.
    if (!piece.end()) RequestPiece(end);
    if (!WriteToPipe(piece.data())) return;
    if (piece.end()) {
      pipe_writer_ = Descriptor();
      return;
    }
    std::optional<v1::InputPiece> next = AwaitPiece();
    if (!next) return;
    piece = *std::move(next);
  }
  // The input is cut short. Keep the pipe open, because the command would take
  // its closing for the real end of the input.
  if (!AwaitEmptyPipe()) return;
  problem_ = piece.problem();
  callbacks_.on_lost();
}

bool ClientInput::WriteToPipe(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        write(pipe_writer_.get(), bytes.data(), bytes.size());
    if (written > 0) {
      bytes.remove_prefix(written);
      continue;
    }
    std::array<pollfd, 2> events = {pollfd{pipe_writer_.get(), POLLOUT},
                                    pollfd{wake_.get(), POLLIN}};
    poll(events.data(), events.size(), -1);
    if (events[1].revents != 0) return false;
  }
  return true;
}

bool ClientInput::AwaitEmptyPipe() {
  int unread = 0;
  do {
    if (AwaitReadable(wake_.get(), kPollMilliseconds)) return false;
  } while (ioctl(input_.get(), FIONREAD, &unread) == 0 && unread > 0);
  return true;
}

void ClientInput::RequestPiece(int64_t offset) {
  {
    const MutexLock lock(mutex_);
    wanted_ = offset;
  }
  callbacks_.on_wanted();
}

std::optional<v1::InputPiece> ClientInput::AwaitPiece() {
  MutexLock lock(mutex_);
  while (!piece_ && !detached_ && !stopped_) changed_.wait(lock);
  wanted_.reset();
  if (stopped_) return std::nullopt;
  if (!piece_) piece_.emplace().set_problem(kClientGone);
  return std::exchange(piece_, std::nullopt);
}

void ClientInput::Receive(v1::InputPiece piece) {
  const MutexLock lock(mutex_);
  if (piece.offset() != wanted_) return;
  wanted_.reset();
  piece_ = std::move(piece);
  changed_.notify_all();
}

void ClientInput::NoteClientGone() {
  const MutexLock lock(mutex_);
  detached_ = true;
  changed_.notify_all();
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
  return detached_ ? std::nullopt : wanted_;
}

}  // namespace drover::worker
