// Cleaning up after Ctrl-C.
#pragma once

#include <csignal>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

namespace drover::cli {

// While one exists, SIGINT, SIGTERM and SIGHUP run `clean_up` on another thread
// and then end the process, with 128 + the signal. That works wherever the
// other threads are blocked. A clean-up is given up after 10 seconds, or on a
// further signal. Only one may exist at a time.
class InterruptHandler {
 public:
  // `if_given_up` is written to standard error.
  InterruptHandler(std::function<void()> clean_up, const char* if_given_up);
  // Never returns once a signal has come.
  ~InterruptHandler();

  InterruptHandler(const InterruptHandler&) = delete;
  InterruptHandler& operator=(const InterruptHandler&) = delete;

 private:
  std::vector<std::pair<int, struct sigaction>> previous_;
  std::thread thread_;
};

}  // namespace drover::cli
