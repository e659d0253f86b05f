#include "server/process/progress/thread_tracker.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/system_call.h"
#include "server/process/progress/counters.h"

namespace drover::process {
namespace {

// Returns the rest of the line of a `status` file that begins with `label`.
std::string_view StatusField(std::string_view status, std::string_view label) {
  const size_t at = status.find(label);
  if (at == std::string_view::npos) return {};
  status.remove_prefix(at + label.size());
  return status.substr(0, status.find('\n'));
}

}  // namespace

bool ThreadTracker::MayHaveRun(const std::string& folder) const {
  // A CPU time of 0 may mean that the kernel does not report it.
  return cpu_.count() == 0 || runnable() || ThreadCpu(folder) != cpu_;
}

std::optional<ThreadActivity> ThreadTracker::Sample(
    const std::string& folder, const Descriptors& descriptors) {
  const std::chrono::nanoseconds cpu = ThreadCpu(folder);
  const std::string status = ReadProcFile(folder + "/status");
  const std::string_view state = StatusField(status, "\nState:\t");
  if (state.empty()) return std::nullopt;
  const int64_t sleeps = LabelledCounter(status, "voluntary_ctxt_switches:");
  const IoCounts io = ReadIo(folder).value_or(io_);
  const bool was_runnable = runnable();
  const bool was_on_storage = on_storage();

  name_ = StatusField(status, "Name:\t");
  state_ = state[0];
  const std::optional<SystemCall> call =
      runnable() ? std::nullopt : ReadSystemCall(folder);
  wait_ = call ? ClassifyWait(folder, *call, AwaitedDescriptors(folder, *call),
                              descriptors)
               : ThreadWait();

  ThreadActivity activity{.cpu = cpu - std::exchange(cpu_, cpu),
                          .wakes = sleeps - std::exchange(sleeps_, sleeps),
                          .io = io};
  activity.io.Add(std::exchange(io_, io), -1);
  activity.never_slept = was_runnable && runnable() && activity.wakes == 0;
  activity.stayed_on_storage = was_on_storage && on_storage();
  activity.has_wake_descriptors = descriptors.Has(Descriptors::Kind::kWake);
  // kStorage counts too, because a read of a FIFO cannot be told from a read of
  // a file on slow storage.
  activity.awaits_data = wait_.kind == ThreadWait::Kind::kPipe ||
                         wait_.kind == ThreadWait::Kind::kMessage ||
                         wait_.kind == ThreadWait::Kind::kStorage;
  const Clock::time_point now = Clock::now();
  activity.messages =
      CountMessages(folder, descriptors,
                    std::clamp<int64_t>(activity.wakes, 0, int64_t{1} << 32),
                    now - std::exchange(sampled_at_, now));
  return activity;
}

int64_t ThreadTracker::CountMessages(const std::string& folder,
                                     const Descriptors& descriptors,
                                     int64_t wakes, Clock::duration elapsed) {
  // A thread that sends datagrams at its own pace is found in a sleep. Only the
  // whole network namespace counts datagrams, so the thread is believed if at
  // least one was sent for each of its wake-ups.
  if (wait_.kind == ThreadWait::Kind::kTime && wait_.fds.empty() &&
      !descriptors.Has(Descriptors::Kind::kWake) &&
      descriptors.Has(Descriptors::Kind::kUdp)) {
    const int64_t total = DatagramsSent(folder);
    const int64_t sent =
        total - std::exchange(datagrams_sent_, total).value_or(total);
    return sent > 0 && sent + 1 >= wakes ? wakes : 0;
  }
  if (wait_.kind != ThreadWait::Kind::kMessage) return 0;
  if (!wait_.timeout) return wakes;

  // A wait that ends long before its timeout got a message. The timeout of an
  // event loop varies, so twice as many are allowed for as this one suggests.
  const auto timeout = std::max<std::chrono::duration<double>>(
      *wait_.timeout, std::chrono::microseconds(1));
  const double due = timeouts_due_ + 2 * (elapsed / timeout);
  const double unexplained = static_cast<double>(wakes) - due;
  // Up to two timeouts that have not yet come are carried to the next sample.
  timeouts_due_ = std::clamp(-unexplained, 0.0, 2.0);
  return static_cast<int64_t>(std::max(std::floor(unexplained), 0.0));
}

std::optional<Sleep> ThreadTracker::sleep() const {
  if (wait_.kind != ThreadWait::Kind::kTime || !wait_.timeout)
    return std::nullopt;
  return Sleep{.length = *wait_.timeout,
               .left = *wait_.timeout - (Clock::now() - sampled_at_)};
}

}  // namespace drover::process
