#include "server/process/diagnose/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"

namespace drover::process {

std::string ProcessFolder(pid_t pid) { return absl::StrCat("/proc/", pid); }

std::string ThreadFolder(pid_t pid, pid_t tid) {
  return absl::StrCat("/proc/", pid, "/task/", tid);
}

std::string ReadProcFile(const std::string& path) {
  constexpr size_t kMaxBytes = size_t{8} << 20;
  std::string text;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> chunk;
  while (file.valid() && text.size() < kMaxBytes) {
    const ssize_t size = read(file.get(), chunk.data(), chunk.size());
    if (size <= 0) break;
    text.append(chunk.data(), size);
  }
  return text;
}

std::string ReadLink(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return size < 0 ? "" : std::string(target.data(), size);
}

std::string DescriptorLink(const std::string& folder, int fd) {
  return ReadLink(absl::StrCat(folder, "/fd/", fd));
}

std::string DescriptorInfo(const std::string& folder, int fd) {
  return ReadProcFile(absl::StrCat(folder, "/fdinfo/", fd));
}

std::vector<int> ListNumbered(const std::string& folder, size_t limit) {
  std::vector<int> numbers;
  DIR* entries = opendir(folder.c_str());
  if (entries == nullptr) return numbers;
  while (numbers.size() < limit) {
    const dirent* entry = readdir(entries);
    if (entry == nullptr) break;
    if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9') {
      numbers.push_back(static_cast<int>(ParseNumber(entry->d_name)));
    }
  }
  closedir(entries);
  return numbers;
}

std::vector<std::string_view> Split(std::string_view text,
                                    std::string_view separators) {
  std::vector<std::string_view> parts;
  size_t start = text.find_first_not_of(separators);
  while (start != std::string_view::npos) {
    const size_t end = text.find_first_of(separators, start);
    parts.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return parts;
}

uint64_t ParseNumber(std::string_view text, int base) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  if (text.starts_with("0x")) text.remove_prefix(2);
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

pid_t ParsePid(std::string_view text) {
  const uint64_t number = ParseNumber(text);
  return number <= INT_MAX ? static_cast<pid_t>(number) : 0;
}

std::string_view LabelledText(std::string_view text, std::string_view label) {
  for (size_t at = text.find(label); at != std::string_view::npos;
       at = text.find(label, at + 1)) {
    if (at == 0 || text[at - 1] == '\n') {
      text.remove_prefix(at + label.size());
      return text.substr(0, text.find('\n'));
    }
  }
  return {};
}

uint64_t LabelledNumber(std::string_view text, std::string_view label) {
  return ParseNumber(LabelledText(text, label));
}

std::string JoinPath(const std::string& base, std::string path) {
  if (path.starts_with('/') || base.empty()) return path;
  if (path.starts_with("./")) path.erase(0, 2);
  return (base == "/" ? "" : base) + "/" + path;
}

std::optional<uint64_t> LinkedInode(std::string_view link,
                                    std::string_view kind) {
  if (!link.starts_with(kind) || !link.substr(kind.size()).starts_with(":[")) {
    return std::nullopt;
  }
  return ParseNumber(link.substr(kind.size() + 2));
}

std::optional<TaskStat> ParseStat(std::string_view text) {
  constexpr uint64_t kForkedWithoutExec = 0x40;  // The kernel's PF_FORKNOEXEC.
  // The name may hold spaces, newlines and parentheses.
  const size_t open = text.find('(');
  const size_t close = text.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  const std::vector<std::string_view> rest = Split(text.substr(close + 1));
  // Fields are numbered as in proc(5), where the state is the third.
  const auto field = [&rest](size_t n) { return ParseNumber(rest[n - 3]); };
  if (rest.size() < 20) return std::nullopt;
  return TaskStat{.name = std::string(text.substr(open + 1, close - open - 1)),
                  .state = rest[0][0],
                  .parent = ParsePid(rest[1]),
                  .threads = field(20),
                  .page_faults = field(10) + field(11),
                  .reaped_cpu_ticks = field(16) + field(17),
                  .start_ticks = field(22),
                  .forked_without_exec = (field(9) & kForkedWithoutExec) != 0};
}

std::optional<TaskStat> ReadStat(const std::string& folder) {
  return ParseStat(ReadProcFile(folder + "/stat"));
}

uint64_t CountSleeps(pid_t pid, pid_t tid) {
  return LabelledNumber(ReadProcFile(ThreadFolder(pid, tid) + "/status"),
                        "voluntary_ctxt_switches:");
}

std::string NameWithPid(pid_t pid) {
  const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
  return absl::StrCat(stat ? stat->name : "a process", " (pid ", pid, ")");
}

}  // namespace drover::process
