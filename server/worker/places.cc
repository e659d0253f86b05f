#include "server/worker/places.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "client/base/limits.h"
#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/procfs.h"

namespace drover::worker {
namespace {

using process::Split;

// How much of a job's arguments is looked at. The first limit is for each
// argument, and the other two are for all together.
constexpr size_t kMaxArgumentBytes = 16 << 10;
constexpr size_t kMaxPaths = 256;
constexpr size_t kMaxTokens = 4096;

// What ends a word in a script, an option or a list.
constexpr std::string_view kWordEnds = " \t\n\"'`=,;|&<>()";

// Stands in for the port of a word that is a host only by its looks.
constexpr std::string_view kBareName = "bare";

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// Whether the text could be a host's name, which an IPv4 address is not.
bool IsHostName(std::string_view text) {
  const auto fits = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  return std::ranges::all_of(text, fits) &&
         std::ranges::any_of(text, absl::ascii_isalpha) &&
         absl::ascii_isalnum(text[0]);
}

// Splits "HOST:PORT", "[IPV6]:PORT" or "HOST". Text after the colon that is not
// a number gives no port.
std::pair<std::string_view, std::string_view> SplitPort(std::string_view text) {
  const size_t bracket =
      text.starts_with('[') ? text.find(']') : std::string_view::npos;
  const bool bracketed = bracket != std::string_view::npos;
  const size_t colon =
      std::min(text.find(':', bracketed ? bracket : 0), text.size());
  const std::string_view port = text.substr(std::min(colon + 1, text.size()));
  return {text.substr(0, colon), IsDigits(port) ? port : ""};
}

}  // namespace

Places::Places(const std::vector<std::string>& arguments,
               const std::string& folder) {
  const std::string base =
      std::filesystem::path(process::ReadLink("/proc/self/cwd")) / folder;
  AddPath(".", base);
  for (const std::string& argument : arguments)
    AddArgument(std::string_view(argument).substr(0, kMaxArgumentBytes), base);

  const process::MountTable mounts(
      process::ReadProcFile("/proc/self/mountinfo"));
  for (const std::string& path : paths_) {
    const process::Mount* written = mounts.FindByPath(path);
    if (written == nullptr) continue;
    const process::Mount* reached =
        written->remote() ? written : mounts.FindFollowingLinks(path);
    if (reached != nullptr) mount_points_.insert(reached->point);
  }
}

void Places::AddArgument(std::string_view argument, const std::string& folder) {
  // A path may hold spaces, so the whole argument or its value may be one.
  AddPath(argument, folder);
  AddPath(argument.substr(argument.find('=') + 1), folder);
  for (const std::string_view quoted : Split(argument, "\"'"))
    AddPath(quoted, folder);
  for (const std::string_view word : Split(argument, kWordEnds)) {
    for (const std::string_view part : Split(word, ":@")) AddPath(part, folder);
    if (tokens_.size() >= kMaxTokens) return;
    const std::string lower = absl::AsciiStrToLower(std::string(word));
    for (const std::string_view token : Split(lower, ":/@?#"))
      tokens_.emplace(token);
    // An IPv6 address is kept whole, and in brackets.
    const size_t open = lower.find('[');
    tokens_.insert(open == std::string::npos
                       ? "[" + lower + "]"
                       : lower.substr(open, lower.find(']') + 1 - open));
    AddHostName(lower);
    last_word_ = lower;
  }
}

void Places::AddPath(std::string_view word, const std::string& folder) {
  if (word.empty() || paths_.size() >= kMaxPaths) return;
  paths_.insert((std::filesystem::path(folder) / word).lexically_normal());
}

void Places::AddHostName(std::string_view word) {
  const size_t scheme_end = word.find("://");
  if (scheme_end != std::string_view::npos) word.remove_prefix(scheme_end + 3);
  const bool is_whole_word = word.find('/') == std::string_view::npos;
  word = word.substr(0, word.find_first_of("/?#"));
  const size_t user_end = word.rfind('@');
  word.remove_prefix(user_end + 1);
  const bool follows_option =
      last_word_ == "-h" || last_word_ == "host" ||
      (last_word_.starts_with('-') && last_word_.ends_with("host"));
  // With one dot, a word is more likely to be a file's name.
  const bool is_domain_name =
      is_whole_word && std::ranges::count(word, '.') >= 2;
  const bool written_as_host = scheme_end != std::string_view::npos ||
                               user_end != std::string_view::npos ||
                               word.find(':') != std::string_view::npos ||
                               follows_option;
  const auto [host, port] = SplitPort(word);
  if (!IsHostName(host)) return;
  if (written_as_host) {
    host_names_.emplace(host, port);
  } else if (is_domain_name) {
    host_names_.emplace(host, kBareName);
  }
}

void Places::AddKnownHosts(std::string_view hosts_file) {
  for (const std::string_view line : Split(hosts_file, "\n")) {
    // An address is followed by its names.
    const std::vector<std::string_view> fields =
        Split(line.substr(0, line.find('#')));
    for (size_t i = 1; i < fields.size(); ++i) {
      const std::string name = absl::AsciiStrToLower(std::string(fields[i]));
      if (!tokens_.contains(name)) continue;
      const std::string address(fields[0]);
      known_hosts_.emplace(address.find(':') == std::string::npos
                               ? address
                               : "[" + address + "]",
                           name);
    }
  }
}

bool Places::Names(std::string_view suspect) const {
  const size_t colon = suspect.find(':');
  const std::string_view kind = suspect.substr(0, colon);
  const std::string_view name = suspect.substr(colon + 1);
  if (kind == "mount") return mount_points_.contains(name);
  if (kind != "host") return paths_.contains(name);
  const auto [host, port] = SplitPort(name);
  return tokens_.contains(host) && (port.empty() || tokens_.contains(port));
}

std::string Places::SuspectFor(const v1::HangCause& cause) const {
  std::string suspect;
  switch (cause.kind()) {
    case v1::HangCause::MOUNT:
      suspect = "mount:" + cause.name();
      break;
    case v1::HangCause::PEER:
      suspect = SuspectForPeer(cause.name());
      break;
    case v1::HangCause::LOCK:
      suspect = "lock:" + cause.name();
      break;
    case v1::HangCause::FILE:
      suspect = "file:" + cause.name();
      break;
    default:
      return "";
  }
  return suspect.size() <= kMaxNameBytes && Names(suspect) ? suspect : "";
}

std::string Places::SuspectForPeer(const std::string& address) const {
  constexpr std::string_view kUnixPrefix = "unix:";
  if (address.starts_with(kUnixPrefix))
    return "file:" + address.substr(kUnixPrefix.size());
  const auto [ip, port] = SplitPort(address);
  const std::string suffix =
      tokens_.contains(port) ? ":" + std::string(port) : "";
  if (tokens_.contains(ip)) return "host:" + std::string(ip) + suffix;
  if (const auto known = known_hosts_.find(ip); known != known_hosts_.end())
    return "host:" + known->second + suffix;

  // The job's host names are not looked up in DNS, which could hang too. The
  // candidates are the names written with the peer's port or, failing that,
  // with no port, and last the bare domain names. A name is blamed only if it
  // is the sole candidate.
  for (const std::string_view wanted : {port, std::string_view(), kBareName}) {
    std::vector<std::string> hosts;
    for (const auto& [host, its_port] : host_names_) {
      if (its_port == wanted) hosts.push_back(host);
    }
    if (!hosts.empty())
      return hosts.size() == 1 ? "host:" + hosts[0] + suffix : "";
  }
  return "";
}

}  // namespace drover::worker
