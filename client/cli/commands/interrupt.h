// Handles Ctrl-C, Ctrl-Z and other signals for a subcommand that must clean up
// before it exits, for example by cancelling its jobs.
#pragma once

#include <csignal>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

namespace drover::cli {

// While an InterruptHandler exists, SIGINT, SIGQUIT, SIGTERM and SIGHUP run
// `clean_up` on a separate thread and then end the process. This works even if
// all other threads are blocked. The handler gives up waiting for `clean_up`
// after 10 seconds, or on a second signal. Only one may exist at a time.
//
// SIGINT and SIGQUIT are then raised again, because a shell leaves a loop only
// if its command died of the signal. For the other signals, the process exits
// with 128 plus the signal's number.
class InterruptHandler {
 public:
  // `give_up_message` is written to standard error if `clean_up` does not
  // finish. If `set_suspended` is given, it is called with true before SIGTSTP
  // stops the process, and with false after the process continues.
  InterruptHandler(std::function<void(int signal)> clean_up,
                   const char* give_up_message,
                   std::function<void(bool)> set_suspended = {});
  // If one of the four signals has arrived, the process ends before this does.
  ~InterruptHandler();

 private:
  std::vector<std::pair<int, struct sigaction>> previous_;
  std::thread thread_;
};

}  // namespace drover::cli
