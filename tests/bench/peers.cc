// Pipelined clients and workers for Gearman and beanstalkd, on loopback.
//
//   bench_peers ROLE PORT JOBS
//
// A role that measures prints one line of numbers. Any wrong reply is fatal.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::string_literals;

constexpr size_t kPayloadBytes = 100;

void Expect(bool holds, std::string_view what) {
  if (!holds) throw std::runtime_error("unexpected: " + std::string(what));
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// A buffered TCP connection. Writes are sent when a read would otherwise wait.
class Wire {
 public:
  explicit Wire(uint16_t port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    Expect(connect(socket_, reinterpret_cast<const sockaddr*>(&address),
                   sizeof address) == 0,
           "no server");
    const int on = 1;
    setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire() { close(socket_); }

  void Write(std::string_view bytes) { out_ += bytes; }

  // The results of these two are valid until the next read.
  std::string_view Read(size_t size) {
    while (in_.size() - taken_ < size) Fill();
    taken_ += size;
    return std::string_view(in_).substr(taken_ - size, size);
  }
  std::string_view ReadLine() {
    while (in_.find('\n', taken_) == std::string::npos) Fill();
    const std::string_view line = Read(in_.find('\n', taken_) + 1 - taken_);
    return line.substr(0, line.size() - 2);
  }

 private:
  void Fill() {
    Expect(out_.empty() ||
               send(socket_, out_.data(), out_.size(), 0) == std::ssize(out_),
           "a failed write");
    out_.clear();
    in_.erase(0, taken_);
    taken_ = 0;
    const ssize_t size = recv(socket_, chunk_.data(), chunk_.size(), 0);
    Expect(size > 0, "the end of the connection");
    in_.append(chunk_.data(), size);
  }

  const int socket_;
  std::string out_;
  std::string in_;
  size_t taken_ = 0;
  std::array<char, 1 << 16> chunk_;
};

namespace gearman {

enum Packet : uint32_t {
  kCanDo = 1,
  kPreSleep = 4,
  kNoop = 6,
  kSubmitJob = 7,
  kJobCreated = 8,
  kGrabJob = 9,
  kNoJob = 10,
  kJobAssign = 11,
  kWorkComplete = 13,
};

void Send(Wire& wire, Packet type, std::string_view body = {}) {
  const std::array<uint32_t, 3> header = {htonl(0x00524551), htonl(type),
                                          htonl(body.size())};  // "\0REQ"
  wire.Write({reinterpret_cast<const char*>(header.data()), sizeof header});
  wire.Write(body);
}

std::pair<uint32_t, std::string_view> Receive(Wire& wire) {
  std::array<uint32_t, 3> header;
  std::memcpy(header.data(), wire.Read(sizeof header).data(), sizeof header);
  return {ntohl(header[1]), wire.Read(ntohl(header[2]))};
}

// Prints jobs a second.
void Client(Wire& wire, int jobs) {
  constexpr int kInFlight = 1000;
  const std::string job = "noop\0\0"s + std::string(kPayloadBytes, 'x');
  const Clock::time_point start = Clock::now();
  for (int sent = 0, done = 0; done < jobs;) {
    for (; sent < jobs && sent - done < kInFlight; ++sent)
      Send(wire, kSubmitJob, job);
    const uint32_t type = Receive(wire).first;
    Expect(type == kJobCreated || type == kWorkComplete,
           "a packet for a client");
    if (type == kWorkComplete) ++done;
  }
  std::cout << jobs / SecondsSince(start) << '\n';
}

// Works on jobs until the process is killed.
void Worker(Wire& wire, int /*jobs*/) {
  constexpr int kGrabs = 250;
  Send(wire, kCanDo, "noop");
  while (true) {
    for (int i = 0; i < kGrabs; ++i) Send(wire, kGrabJob);
    bool idle = true;
    for (int answers = 0; answers < kGrabs;) {
      const auto [type, body] = Receive(wire);
      if (type == kNoop) continue;
      ++answers;
      if (type == kNoJob) continue;
      Expect(type == kJobAssign && body.size() > kPayloadBytes,
             "a packet for a worker");
      Send(wire, kWorkComplete, body.substr(0, body.find('\0') + 1));
      idle = false;
    }
    if (!idle) continue;
    Send(wire, kPreSleep);
    Expect(Receive(wire).first == kNoop, "a packet for a sleeper");
  }
}

}  // namespace gearman

namespace beanstalk {

constexpr int kWindow = 100;

void Put(Wire& wire, int jobs) {
  const std::string put =
      "put 0 0 60 100\r\n" + std::string(kPayloadBytes, 'x') + "\r\n";
  for (int i = 0; i < jobs; ++i) wire.Write(put);
}

void ExpectLines(Wire& wire, int count, std::string_view word) {
  for (int i = 0; i < count; ++i) {
    const std::string_view line = wire.ReadLine();
    Expect(line.starts_with(word), line);
  }
}

// Each job is put, reserved and deleted. It has no way to tell one client of
// another's work, so one does it all, which is also its fastest.
void Cycle(Wire& wire, int jobs) {
  Put(wire, jobs);
  for (int i = 0; i < jobs; ++i) wire.Write("reserve\r\n");
  ExpectLines(wire, jobs, "INSERTED");
  std::string deletes;
  for (int i = 0; i < jobs; ++i) {
    const std::string_view line = wire.ReadLine();
    Expect(line.starts_with("RESERVED ") && line.ends_with(" 100"), line);
    deletes.append("delete ")
        .append(line.substr(9, line.size() - 13))
        .append("\r\n");
    wire.Read(kPayloadBytes + 2);
  }
  wire.Write(deletes);
  ExpectLines(wire, jobs, "DELETED");
}

// Prints jobs a second.
void Throughput(Wire& wire, int jobs) {
  const Clock::time_point start = Clock::now();
  for (int done = 0; done < jobs; done += kWindow)
    Cycle(wire, std::min(kWindow, jobs - done));
  std::cout << jobs / SecondsSince(start) << '\n';
}

// Prints the median and the 99th percentile, in milliseconds.
void Latency(Wire& wire, int jobs) {
  std::vector<double> times(jobs);
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    Cycle(wire, 1);
    time = 1000 * SecondsSince(start);
  }
  std::ranges::sort(times);
  std::cout << times[jobs / 2] << ' ' << times[jobs * 99 / 100] << '\n';
}

void Fill(Wire& wire, int jobs) {
  for (int done = 0; done < jobs; done += kWindow) {
    Put(wire, kWindow);
    ExpectLines(wire, kWindow, "INSERTED");
  }
}

// Returns once the server says that it has that many jobs ready.
void Count(Wire& wire, int jobs) {
  wire.Write("stats\r\n");
  const size_t size = std::stoul(std::string(wire.ReadLine().substr(3)));
  Expect(wire.Read(size).find("current-jobs-ready: " + std::to_string(jobs) +
                              "\n") != std::string::npos,
         "the number of jobs");
}

}  // namespace beanstalk
}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(Wire&, int)> roles = {
      {"gearman-client", gearman::Client},
      {"gearman-worker", gearman::Worker},
      {"beanstalk-throughput", beanstalk::Throughput},
      {"beanstalk-latency", beanstalk::Latency},
      {"beanstalk-fill", beanstalk::Fill},
      {"beanstalk-count", beanstalk::Count}};
  Expect(argc == 4 && roles.contains(argv[1]), "arguments");
  Wire wire(static_cast<uint16_t>(std::stoi(argv[2])));
  roles.at(argv[1])(wire, std::stoi(argv[3]));
} catch (const std::exception& error) {
  std::cerr << "bench_peers: " << error.what() << '\n';
  return 1;
}
