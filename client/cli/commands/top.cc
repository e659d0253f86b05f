// Implements `drover top`: polls the server, and handles the terminal and its
// keys. output/top_view.cc lays out the screen.

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/call_deadline.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/interrupt.h"
#include "client/cli/commands/stuck_jobs.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/text.h"
#include "client/cli/output/top_view.h"

namespace drover::cli {
namespace {

constexpr std::chrono::seconds kRefresh{1};
// The longest time before a new snapshot or a resized terminal is drawn.
constexpr int kRedrawMilliseconds = 100;
constexpr char kControlC = 3;
constexpr char kControlZ = 26;

absl::StatusOr<TopData> ListEverything(const client::Client& client,
                                       StuckJobCache& stuck,
                                       const std::stop_token& stop) {
  TopData snapshot;
  DROVER_ASSIGN_OR_RETURN(snapshot.workers, client.ListWorkers(stop));
  DROVER_ASSIGN_OR_RETURN(snapshot.queues, client.ListQueues(stop));
  DROVER_ASSIGN_OR_RETURN(snapshot.resources, client.ListResources(stop));
  DROVER_ASSIGN_OR_RETURN(snapshot.feeds, client.ListFeeds(stop));
  DROVER_ASSIGN_OR_RETURN(snapshot.stuck,
                          stuck.Refresh(client, snapshot.workers, stop));
  return snapshot;
}

// Runs ListEverything, but cancels it if it is slow and the server reports a
// problem with its store. The listing calls may hang for as long as the store
// does.
absl::StatusOr<TopData> ListUnlessStoreHangs(const client::Client& client,
                                             StuckJobCache& stuck,
                                             const std::stop_token& stop) {
  // This is longer than the 2 seconds by which a silent worker delays a call.
  constexpr std::chrono::seconds kTimeToList{3};
  std::stop_source listing;
  const std::stop_callback pass_on(stop, [&] { listing.request_stop(); });
  auto listed = std::async(std::launch::async, [&] {
    return ListEverything(client, stuck, listing.get_token());
  });
  while (listed.wait_for(kTimeToList) == std::future_status::timeout) {
    const auto server = client.GetServerStatus(stop);
    if (server.ok() && !server->store_problem().empty()) listing.request_stop();
  }
  return listed.get();
}

absl::StatusOr<TopData> TakeSnapshot(const client::Client& client,
                                     StuckJobCache& stuck,
                                     const std::stop_token& stop) {
  absl::StatusOr<TopData> snapshot = ListUnlessStoreHangs(client, stuck, stop);
  DROVER_ASSIGN_OR_RETURN(auto server, client.GetServerStatus(stop));
  if (!snapshot.ok() && !server.store_problem().empty())
    snapshot = TopData{.only_server = true};
  if (snapshot.ok()) snapshot->server = std::move(server);
  return snapshot;
}

// Switches the terminal to its alternate screen, and reads keys as they are
// pressed. Thread-safe.
class AlternateScreen {
 public:
  explicit AlternateScreen(Console& console) : console_(console) { Enter(); }
  ~AlternateScreen() { Leave(); }

  void Enter() {
    const MutexLock lock(mutex_);
    entered_ = true;
    frame_.clear();
    if (termios modes{}; tcgetattr(STDIN_FILENO, &modes) == 0) {
      modes_ = modes;
      modes.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO | ISIG);
      modes.c_cc[VMIN] = 1;
      modes.c_cc[VTIME] = 0;
      tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    // Switch to the alternate screen and hide the cursor.
    console_.Out("\x1b[?1049h\x1b[?25l");
  }

  void Leave() {
    const MutexLock lock(mutex_);
    if (!std::exchange(entered_, false)) return;
    console_.Out("\x1b[?25h\x1b[?1049l\r");
    if (modes_) tcsetattr(STDIN_FILENO, TCSANOW, &*modes_);
  }

  void Draw(const Lines& lines, TerminalSize size) {
    std::string frame;
    for (size_t row = 0; row < size.rows; ++row) {
      // Move to the start of the row, and erase it.
      absl::StrAppend(&frame, "\x1b[", row + 1, ";1H\x1b[K",
                      row < lines.size() ? lines[row] : "");
    }
    const MutexLock lock(mutex_);
    if (!entered_ || (frame == frame_ && size.columns == columns_)) return;
    console_.Out(frame);
    frame_ = std::move(frame);
    columns_ = size.columns;
  }

  // Waits briefly for a key. Returns 0 if none was pressed, and 'q' if the
  // terminal has closed.
  char ReadKey() const {
    pollfd keys{.fd = has_keyboard_ ? STDIN_FILENO : -1, .events = POLLIN};
    if (poll(&keys, 1, kRedrawMilliseconds) <= 0) return 0;
    char key = 0;
    return read(STDIN_FILENO, &key, 1) == 1 ? key : 'q';
  }

 private:
  Console& console_;
  const bool has_keyboard_ = isatty(STDIN_FILENO) == 1;
  Mutex mutex_;
  bool entered_ DROVER_GUARDED_BY(mutex_) = false;
  // The terminal's modes from before Enter.
  std::optional<termios> modes_ DROVER_GUARDED_BY(mutex_);
  // What was drawn last, and at what width.
  std::string frame_ DROVER_GUARDED_BY(mutex_);
  size_t columns_ DROVER_GUARDED_BY(mutex_) = 0;
};

// Refreshes the snapshot on its own thread, so that keys and resizing still
// work while the server is slow.
class TopPoller {
 public:
  TopPoller(const client::Client& client, StuckJobCache& stuck, TopData first)
      : snapshot_(std::move(first)),
        thread_([this, &client, &stuck](const std::stop_token& stop) {
          while (SleepUntil(client::Clock::now() + kRefresh, stop)) {
            absl::StatusOr<TopData> fresh = TakeSnapshot(client, stuck, stop);
            const MutexLock lock(mutex_);
            status_ = fresh.status();
            if (fresh.ok()) snapshot_ = *std::move(fresh);
          }
        }) {}

  Lines Render(TerminalSize size) {
    const MutexLock lock(mutex_);
    Lines lines = RenderTop(snapshot_, size.columns, size.rows - 1);
    const std::string title =
        status_.ok() ? "drover top (q quits)"
                     : absl::StrCat("OUT OF DATE: ", status_.message());
    lines.insert(lines.begin(),
                 "\x1b[1m" + Clip(Printable(title), size.columns) + "\x1b[m");
    return lines;
  }

 private:
  Mutex mutex_;
  TopData snapshot_ DROVER_GUARDED_BY(mutex_);
  absl::Status status_ DROVER_GUARDED_BY(mutex_);
  std::jthread thread_;
};

void ShowLive(const client::Client& client, StuckJobCache& stuck, TopData first,
              Console& console) {
  TopPoller poller(client, stuck, std::move(first));
  AlternateScreen screen(console);
  const InterruptHandler interrupt(
      [&screen](int /*signal*/) { screen.Leave(); }, /*give_up_message=*/"");
  while (console.write_status().ok()) {
    const TerminalSize size = SizeOfTerminal(STDOUT_FILENO);
    screen.Draw(poller.Render(size), size);
    const char key = screen.ReadKey();
    if (key == 'q' || key == 'Q' || key == kControlC) break;
    if (key == kControlZ) {
      screen.Leave();
      std::raise(SIGTSTP);
      screen.Enter();
    }
  }
}

}  // namespace

absl::StatusOr<int> Top(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto client,
                          Connect(invocation, console, Patience::kNone));
  StuckJobCache stuck;
  DROVER_ASSIGN_OR_RETURN(auto snapshot, TakeSnapshot(client, stuck, {}));
  if (invocation.json) {
    if (snapshot.only_server)
      return absl::UnavailableError(snapshot.server.store_problem());
    console.Out(JsonLine(snapshot.workers) + JsonLine(snapshot.queues) +
                JsonLine(snapshot.resources) + JsonLine(snapshot.feeds) +
                JsonLine(snapshot.server));
  } else if (console.out_is_terminal()) {
    ShowLive(client, stuck, std::move(snapshot), console);
  } else {
    console.Out(
        JoinLines(RenderTop(snapshot, std::string::npos, std::string::npos)));
  }
  return kExitSuccess;
}

}  // namespace drover::cli
