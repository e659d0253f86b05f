// A real droverd for tests, and a relay that can lose its answers.
#pragma once

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <string>
#include <thread>
#include <utility>

#include "client/base/descriptor.h"
#include "drover/client.h"
#include "drover/paths.h"

namespace drover::client {

inline constexpr std::chrono::seconds kLongEnough{120};

inline ClientOptions OptionsFor(const std::string& socket) {
  return {.address = "unix:" + socket,
          .patience = kLongEnough,
          .wait_for_server = true};
}

// Runs droverd in a temporary folder. It is killed if the thread that started
// it ends.
class LiveServer {
 public:
  LiveServer() {
    std::string name = "/tmp/drover-client-XXXXXX";
    dir_ = mkdtemp(name.data());
    Start();
  }
  ~LiveServer() {
    // After SIGKILL its commands would wait for the next server.
    Kill(SIGTERM);
    std::error_code ignored;
    std::filesystem::remove_all(dir_, ignored);
  }

  std::string Path(const std::string& name) const { return dir_ / name; }
  std::string socket() const { return dir_ / "data" / kSocketFileName; }

  void Start() {
    const std::string data = Path("data");
    pid_ = fork();
    ASSERT_GE(pid_, 0);
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl(DROVERD_PATH, "droverd", "--data-dir", data.c_str(), "--slots", "4",
          "--drain-grace", "0s", nullptr);
    _exit(127);
  }

  void Kill(int signal = SIGKILL) {
    if (pid_ <= 0) return;
    kill(pid_, signal);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  std::filesystem::path dir_;
  pid_t pid_ = 0;
};

// Forwards one connection at a time from one Unix socket to another.
class Relay {
 public:
  Relay(const std::string& from, const std::string& to) : to_(AddressOf(to)) {
    const sockaddr_un address = AddressOf(from);
    EXPECT_EQ(bind(listener_.get(), Generic(address), sizeof(address)), 0);
    EXPECT_EQ(listen(listener_.get(), 8), 0);
    thread_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        pollfd caller{.fd = listener_.get(), .events = POLLIN};
        if (poll(&caller, 1, kPollMilliseconds) > 0) Serve(stop);
      }
    });
  }

  // Until the connection ends, nothing from the server reaches the client.
  void LoseAnswers() { losing_ = true; }

 private:
  static constexpr int kPollMilliseconds = 20;

  static int NewSocket() {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  }
  static sockaddr_un AddressOf(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof(address.sun_path) - 1);
    return address;
  }
  static const sockaddr* Generic(const sockaddr_un& address) {
    return reinterpret_cast<const sockaddr*>(&address);
  }

  void Serve(const std::stop_token& stop) {
    const int client = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    const int server = NewSocket();
    bool open = connect(server, Generic(to_), sizeof(to_)) == 0;
    while (open && !stop.stop_requested()) {
      std::array<pollfd, 2> ends{{{client, POLLIN, 0}, {server, POLLIN, 0}}};
      poll(ends.data(), ends.size(), kPollMilliseconds);
      if (ends[0].revents != 0) open = Forward(client, server);
      if (open && ends[1].revents != 0)
        open = Forward(server, client, &losing_);
    }
    losing_ = false;
    close(client);
    close(server);
  }

  static bool Forward(int from, int to,
                      const std::atomic<bool>* lose = nullptr) {
    std::array<char, 65536> buffer{};
    const ssize_t size = read(from, buffer.data(), buffer.size());
    return size > 0 && ((lose != nullptr && *lose) ||
                        send(to, buffer.data(), size, MSG_NOSIGNAL) == size);
  }

  const sockaddr_un to_;
  const Descriptor listener_{NewSocket()};
  std::atomic<bool> losing_ = false;
  std::jthread thread_;
};

}  // namespace drover::client
