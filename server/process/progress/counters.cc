#include "server/process/progress/counters.h"

#include <algorithm>
#include <ctime>
#include <vector>

#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

int64_t CapCounter(uint64_t counter) {
  return static_cast<int64_t>(std::min(counter, uint64_t{1} << 55));
}

}  // namespace

int64_t LabelledCounter(std::string_view text, std::string_view label) {
  return CapCounter(LabelledNumber(text, label));
}

std::optional<std::chrono::nanoseconds> ProcessCpu(pid_t pid) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(pid, &clock) != 0 ||
      clock_gettime(clock, &time) != 0) {
    return std::nullopt;
  }
  return std::chrono::seconds(time.tv_sec) +
         std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds ThreadCpu(const std::string& folder) {
  return std::chrono::nanoseconds(
      CapCounter(ParseNumber(ReadProcFile(folder + "/schedstat"))));
}

std::optional<IoCounts> ReadIo(const std::string& folder) {
  const std::string text = ReadProcFile(folder + "/io");
  if (text.empty()) return std::nullopt;
  return IoCounts{.bytes_read = LabelledCounter(text, "rchar:"),
                  .bytes_written = LabelledCounter(text, "wchar:"),
                  .calls = LabelledCounter(text, "syscr:") +
                           LabelledCounter(text, "syscw:"),
                  .storage_read = LabelledCounter(text, "read_bytes:"),
                  .storage_written = LabelledCounter(text, "write_bytes:")};
}

int64_t DatagramsSent(const std::string& folder) {
  // The second "Udp:" line has the values, of which OutDatagrams is the fourth.
  const std::string text = ReadProcFile(folder + "/net/snmp");
  const std::vector<std::string_view> fields =
      Split(std::string_view(text).substr(
          std::min(text.rfind("\nUdp: "), text.size())));
  return (fields.size() > 4 ? CapCounter(ParseNumber(fields[4])) : 0) +
         LabelledCounter(ReadProcFile(folder + "/net/snmp6"),
                         "Udp6OutDatagrams");
}

bool CanReadProc() { return !ReadProcFile("/proc/self/statm").empty(); }

}  // namespace drover::process
