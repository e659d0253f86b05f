// The listener's sockets, without gRPC behind them.

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <fstream>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

// Returns no descriptor if the connection is refused.
template <typename Address>
Descriptor ConnectTo(int family, const Address& address) {
  Descriptor client(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval timeout{.tv_sec = kPatience.count()};
  setsockopt(client.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
  if (connect(client.get(), reinterpret_cast<const sockaddr*>(&address),
              sizeof(address)) != 0)
    return {};
  return client;
}

// Returns what the server writes before it closes the connection.
std::string GreetingOn(const Descriptor& client) {
  std::string text(16, '\0');
  const ssize_t size = read(client.get(), text.data(), text.size());
  return size < 0 ? "(error)" : text.substr(0, size);
}

class Listening : public testing::Test {
 protected:
  // Each handler greets a connection with its own name.
  void Start() {
    const auto greet_with = [](const std::string& name) {
      return [name](int /*listening*/, int connection) {
        const Descriptor owned(connection);
        send(owned.get(), name.data(), name.size(), MSG_NOSIGNAL);
      };
    };
    listener_->Start(greet_with("local"), greet_with("tcp"));
  }

  Descriptor ConnectToSocket() const {
    sockaddr_un address{.sun_family = AF_UNIX};
    socket_.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
    return ConnectTo(AF_UNIX, address);
  }

  Descriptor ConnectToPort() const {
    return ConnectTo(AF_INET,
                     sockaddr_in{.sin_family = AF_INET,
                                 .sin_port = htons(listener_->tcp_port()),
                                 .sin_addr = {htonl(INADDR_LOOPBACK)}});
  }

  const TemporaryFolder folder_;
  const std::filesystem::path socket_ = folder_ / "socket";
  std::unique_ptr<Listener> listener_ =
      Must(Listener::Bind(socket_, HostPort{"127.0.0.1"}));
};

TEST_F(Listening, EachKindOfConnectionGoesToItsHandlerEvenIfItCameBeforeStart) {
  const Descriptor local = ConnectToSocket();
  const Descriptor tcp = ConnectToPort();
  Start();
  EXPECT_EQ(GreetingOn(local), "local");
  EXPECT_EQ(GreetingOn(tcp), "tcp");
}

TEST_F(Listening, OnlyItsOwnerMayUseTheSocket) {
  EXPECT_EQ(std::filesystem::status(socket_).permissions(),
            std::filesystem::perms::owner_all);
}

TEST_F(Listening, SocketIsRemovedWithTheListener) {
  Start();
  listener_.reset();
  EXPECT_FALSE(std::filesystem::exists(socket_));
}

TEST_F(Listening, NewListenerReplacesTheSocketAndTheOldOneLeavesItAlone) {
  listener_ = Must(Listener::Bind(socket_, {}));
  Start();
  EXPECT_EQ(GreetingOn(ConnectToSocket()), "local");
}

TEST_F(Listening, RemovedSocketIsCreatedAgain) {
  Start();
  std::filesystem::remove(socket_);
  Descriptor client;
  ASSERT_TRUE(Eventually([&] {
    client = ConnectToSocket();
    return client.valid();
  }));
  EXPECT_EQ(GreetingOn(client), "local");
}

TEST_F(Listening, FileThatIsNotASocketIsNotReplaced) {
  std::ofstream(folder_ / "file") << "data";
  EXPECT_FALSE(Listener::Bind(folder_ / "file", {}).ok());
  EXPECT_TRUE(std::filesystem::is_regular_file(folder_ / "file"));
}

TEST_F(Listening, PathThatIsTooLongIsRefusedAndNotCut) {
  EXPECT_THAT(
      Listener::Bind(folder_ / std::string(200, 's'), {}).status().ToString(),
      testing::HasSubstr("too long"));
}

TEST_F(Listening, PortInUseIsAnErrorThatLeavesNoSocketBehind) {
  const std::string taken =
      "127.0.0.1:" + std::to_string(listener_->tcp_port());
  EXPECT_THAT(Listener::Bind(folder_ / "second", Must(HostPort::Parse(taken)))
                  .status()
                  .ToString(),
              testing::HasSubstr("cannot listen on " + taken +
                                 ": Address already in use"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "second"));
}

TEST_F(Listening, AsDescriptorsRunOutTcpIsRefusedFirstAndTheSocketLater) {
  rlimit original{};
  getrlimit(RLIMIT_NOFILE, &original);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &original); };
  const rlimit lowered{.rlim_cur = 800, .rlim_max = original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
  std::vector<Descriptor> used;
  // Fills the numbers below `lowest_free`, and says whether the listener then
  // closes a new connection unanswered. It may take several tries, because gRPC
  // can still be freeing the descriptors of an earlier test.
  const auto refuses = [&](int lowest_free,
                           const std::function<Descriptor()>& connect) {
    return Eventually([&] {
      do {
        used.emplace_back(open("/dev/null", O_RDONLY | O_CLOEXEC));
      } while (used.back().valid() && used.back().get() < lowest_free);
      used.pop_back();
      return GreetingOn(connect()).empty();
    });
  };
  Start();

  EXPECT_TRUE(refuses(650, [this] { return ConnectToPort(); }));
  EXPECT_EQ(GreetingOn(ConnectToSocket()), "local");
  EXPECT_TRUE(refuses(750, [this] { return ConnectToSocket(); }));
  used.clear();
  EXPECT_EQ(GreetingOn(ConnectToPort()), "tcp");
}

}  // namespace
}  // namespace drover
