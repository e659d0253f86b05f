#include "server/process/diagnose/shell_loop.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <initializer_list>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "client/base/descriptor.h"
#include "client/base/text.h"
#include "server/process/diagnose/command_line.h"
#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

constexpr size_t kMaxScriptBytes = size_t{256} << 10;
constexpr size_t kMaxLoopTextBytes = 160;
constexpr size_t kMaxShellDescriptors = 64;

struct ShellWord {
  std::string text;  // Without its quotes.
  size_t begin = 0;
  size_t end = 0;
  bool starts_command = false;
};

bool IsOneOf(std::string_view word,
             std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// Splits a script into words. This is much less than a shell's grammar, so a
// quote counts only if it closes on its own line: a here-document then cannot
// hide the rest of the script.
std::vector<ShellWord> SplitScript(std::string_view script) {
  constexpr std::string_view kSeparators = ";&|()\n";
  constexpr std::string_view kWordEnds = ";&|()\n \t";
  std::vector<ShellWord> words;
  bool at_command = true;
  for (size_t at = 0; at < script.size();) {
    if (script[at] == '#') {
      at = std::min(script.find('\n', at), script.size());
    } else if (kWordEnds.find(script[at]) != std::string_view::npos) {
      at_command |= kSeparators.find(script[at++]) != std::string_view::npos;
    } else {
      ShellWord word = {.begin = at, .starts_command = at_command};
      while (at < script.size() &&
             kWordEnds.find(script[at]) == std::string_view::npos) {
        const char c = script[at++];
        const size_t close =
            c == '"' || c == '\''
                ? script.find_first_of(std::string{c, '\n'}, at)
                : std::string_view::npos;
        if (close != std::string_view::npos && script[close] == c) {
          word.text += script.substr(at, close - at);
          at = close + 1;
        } else {
          word.text += c;
        }
      }
      word.end = at;
      at_command &= IsOneOf(word.text, {"while", "until", "do", "if", "then",
                                        "elif", "else", "!", "{"});
      words.push_back(std::move(word));
    }
  }
  return words;
}

bool IsExpanded(std::string_view word) {
  return word.find_first_of("$`*?~") != std::string_view::npos;
}

// Whether `words` begin with something that could have run `command`.
bool CouldRun(std::span<const ShellWord> words,
              const std::vector<std::string>& command) {
  if (!words[0].starts_command || words.size() < command.size() ||
      BaseName(words[0].text) != BaseName(command[0])) {
    return false;
  }
  for (size_t i = 1; i < command.size(); ++i) {
    if (IsExpanded(words[i].text)) break;
    if (words[i].text != command[i]) return false;
  }
  return true;
}

// Returns the one file that the words test for, as in `[ ! -e FILE ]`, or "".
std::string FindTestedFile(std::span<const ShellWord> words,
                           const std::vector<std::string>& parameters) {
  std::set<std::string> files;
  bool in_test = false;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (words[i].starts_command)
      in_test = IsOneOf(words[i].text, {"[", "[[", "test"});
    if (in_test &&
        IsOneOf(words[i].text, {"-e", "-f", "-s", "-d", "-r", "-p", "-S"})) {
      files.insert(words[i + 1].text);
    }
  }
  if (files.size() != 1) return "";
  const std::string& file = *files.begin();
  // The file may be given as one of $1 to $9.
  if (file.size() == 2 && file[0] == '$') {
    const uint64_t number = ParseNumber(file.substr(1));
    if (number >= 1 && number <= parameters.size())
      return parameters[number - 1];
  }
  return IsExpanded(file) ? "" : file;
}

std::string LoopOnOneLine(std::string_view loop) {
  std::string text;
  const std::string masked = MaskSecrets(loop);
  for (const std::string_view line : Split(masked, "\n")) {
    const std::vector<std::string_view> words = Split(line);
    if (words.empty() || words[0].starts_with('#')) continue;
    if (!text.empty() && !text.ends_with(" do") && !text.ends_with(" then") &&
        !text.ends_with(';')) {
      text += ';';
    }
    for (const std::string_view word : words)
      text.append(text.empty() ? "" : " ").append(word);
  }
  if (text.size() > kMaxLoopTextBytes)
    text.replace(kMaxLoopTextBytes - 3, std::string::npos, "...");
  return text;
}

// Reads the file that a process has open as `fd`, unless that could hang.
std::string ReadLocalFile(const std::string& folder, int fd) {
  const MountTable mounts(ReadProcFile(folder + "/mountinfo"));
  const Mount* mount =
      mounts.FindById(LabelledNumber(DescriptorInfo(folder, fd), "mnt_id:"));
  const std::string path = folder + "/fd/" + std::to_string(fd);
  struct stat status = {};
  if (mount == nullptr || !mount->local() || stat(path.c_str(), &status) != 0 ||
      !S_ISREG(status.st_mode)) {
    return "";
  }
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(std::min<size_t>(status.st_size, kMaxScriptBytes), '\0');
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  return text;
}

// Looks in the script that the shell's arguments give: the text after -c, or a
// file that the shell has open.
std::optional<ShellLoop> FindLoopInArguments(
    const InspectedProcess& shell, const std::vector<std::string>& command) {
  const std::vector<std::string>& arguments = shell.arguments;
  const auto from = [&arguments](size_t first) {
    const auto skipped =
        static_cast<ptrdiff_t>(std::min(first, arguments.size()));
    return std::vector<std::string>(arguments.begin() + skipped,
                                    arguments.end());
  };
  const std::string folder = ProcessFolder(shell.pid);
  std::map<std::string, int> open_files;
  for (const int fd : ListNumbered(folder + "/fd", kMaxShellDescriptors)) {
    if (fd > STDERR_FILENO)
      open_files[std::string(BaseName(DescriptorLink(folder, fd)))] = fd;
  }
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string& before = arguments[i - 1];
    // The option may end a group, as in -ec.
    const bool follows_option_c = before.starts_with('-') &&
                                  !before.starts_with("--") &&
                                  before.ends_with('c');
    if (follows_option_c) {
      // The argument after the script is $0.
      return FindLoopInScript(arguments[i], SIZE_MAX, command, from(i + 2));
    }
    const auto file = open_files.find(std::string(BaseName(arguments[i])));
    if (file == open_files.end()) continue;
    const int fd = file->second;
    std::optional<ShellLoop> loop =
        FindLoopInScript(ReadLocalFile(folder, fd),
                         LabelledNumber(DescriptorInfo(folder, fd), "pos:"),
                         command, from(i + 1));
    if (loop) loop->script = DescriptorLink(folder, fd);
    return loop;
  }
  return std::nullopt;
}

}  // namespace

std::optional<ShellLoop> FindLoopInScript(
    std::string_view script, size_t read_to,
    const std::vector<std::string>& command,
    const std::vector<std::string>& parameters) {
  if (command.empty()) return std::nullopt;
  const std::vector<ShellWord> words = SplitScript(script);
  struct OpenLoop {
    size_t first_word = 0;
    bool runs_command = false;
  };
  std::vector<OpenLoop> open_loops;
  // The last loop that runs the command, and how many places do.
  std::span<const ShellWord> found;
  size_t places = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    if (!words[i].starts_command) continue;
    if (IsOneOf(words[i].text, {"while", "until", "for"})) {
      open_loops.push_back({.first_word = i});
    } else if (words[i].text == "done" && !open_loops.empty()) {
      const OpenLoop loop = open_loops.back();
      open_loops.pop_back();
      if (loop.runs_command) {
        found =
            std::span(words).subspan(loop.first_word, i + 1 - loop.first_word);
      }
    } else if (words[i].begin < read_to &&
               CouldRun(std::span(words).subspan(i), command)) {
      if (open_loops.empty() || !open_loops.back().runs_command) ++places;
      if (!open_loops.empty()) open_loops.back().runs_command = true;
    }
  }
  if (found.empty()) return std::nullopt;
  const size_t begin = found.front().begin;
  const size_t end = found.back().end;
  // Some shells read no further than the command that they are running.
  const bool stopped_at_loop = read_to < script.size() && read_to == end + 1;
  return ShellLoop{.text = LoopOnOneLine(script.substr(begin, end - begin)),
                   .line = 1 + static_cast<int>(std::ranges::count(
                                   script.substr(0, begin), '\n')),
                   .file = FindTestedFile(found, parameters),
                   .unsure = places > 1 && !stopped_at_loop};
}

std::optional<ShellLoop> FindShellLoop(const InspectedProcess& shell,
                                       const InspectedProcess& child) {
  std::optional<ShellLoop> loop = FindLoopInArguments(shell, child.arguments);
  if (loop && !loop->file.empty()) {
    loop->file =
        JoinPath(ReadLink(ProcessFolder(child.pid) + "/cwd"), loop->file);
  }
  return loop;
}

}  // namespace drover::process
