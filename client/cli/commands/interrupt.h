// The signals of a terminal, for a command whose work goes on in the server.
#pragma once

#include <csignal>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

namespace drover::cli {

// While one exists, SIGINT, SIGQUIT, SIGTERM and SIGHUP run `clean_up` on
// another thread and then end the process. That works wherever the other
// threads are blocked. A clean-up is given up after 10 seconds, or on a further
// signal. Only one may exist at a time.
//
// The process dies of SIGINT and SIGQUIT themselves, as only that ends a
// shell's loop. For the others it exits with 128 + the signal.
class InterruptHandler {
 public:
  // `give_up_message` is written to standard error. If there is a
  // `set_suspended`, it is called before SIGTSTP stops the process and after it
  // is continued.
  InterruptHandler(std::function<void(int signal)> clean_up,
                   const char* give_up_message,
                   std::function<void(bool)> set_suspended = {});
  // Never returns once a signal to end has come.
  ~InterruptHandler();

  InterruptHandler(const InterruptHandler&) = delete;
  InterruptHandler& operator=(const InterruptHandler&) = delete;

 private:
  std::vector<std::pair<int, struct sigaction>> previous_;
  std::thread thread_;
};

}  // namespace drover::cli
