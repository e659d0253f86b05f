#include "server/process/diagnose/command_line.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

constexpr std::string_view kSecretMask = "***";

// These are compared in lower case, without hyphens and underscores.
constexpr std::array<std::string_view, 18> kSecretNameEndings = {
    "password",  "passwd",      "pass",       "passphrase",    "pwd",
    "secret",    "token",       "apikey",     "accesskey",     "secretkey",
    "signature", "credentials", "credential", "authorization", "auth",
    "cookie",    "bearer",      "privatekey"};

bool IsNameCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '-' || c == '_';
}

bool NamesSecret(std::string_view name) {
  std::string plain;
  for (const char c : name) {
    if (absl::ascii_isalnum(c)) plain += absl::ascii_tolower(c);
  }
  return std::ranges::any_of(
      kSecretNameEndings,
      [&plain](std::string_view ending) { return plain.ends_with(ending); });
}

bool IsOption(std::string_view word) {
  return word.starts_with('-') && std::ranges::all_of(word, IsNameCharacter);
}

// Whether the option's value can be USER:PASSWORD.
bool IsUserOption(std::string_view word) {
  return word == "-u" || (IsOption(word) && word.ends_with("-user"));
}

size_t FindOrEnd(std::string_view text, std::string_view any_of, size_t from) {
  return std::min(text.find_first_of(any_of, from), text.size());
}

void MaskUrlPasswords(std::string& text) {
  // A user name this long is taken to be a token.
  constexpr size_t kShortestToken = 20;
  for (size_t at = text.find("://"); at != std::string::npos;
       at = text.find("://", at)) {
    at += 3;
    const std::string_view authority =
        std::string_view(text).substr(at, FindOrEnd(text, "/ \t\n", at) - at);
    const size_t end = authority.rfind('@');
    if (end == std::string_view::npos) continue;
    const size_t colon = authority.substr(0, end).find(':');
    if (colon != std::string_view::npos) {
      text.replace(at + colon + 1, end - colon - 1, kSecretMask);
    } else if (end >= kShortestToken) {
      text.replace(at, end, kSecretMask);
    }
  }
}

// Masks the value that begins at `start` and ends at one of `terminators`, or
// at its closing quote. Returns the position after it.
size_t MaskValue(std::string& text, size_t start,
                 std::string_view terminators) {
  std::string quote;
  if (start < text.size() && (text[start] == '"' || text[start] == '\''))
    quote = text[start++];
  const size_t end =
      FindOrEnd(text, quote.empty() ? terminators : quote, start);
  if (end == start) return start;
  text.replace(start, end - start, kSecretMask);
  return start + kSecretMask.size();
}

// Masks what follows the name that lies between `start` and `end`, if that is a
// secret. Returns where to go on.
size_t MaskAfterName(std::string& text, size_t start, size_t end) {
  const std::string name = text.substr(start, end - start);
  const std::string_view rest = std::string_view(text).substr(end);
  if (IsUserOption(name) && (rest.starts_with(' ') || rest.starts_with('='))) {
    const size_t colon = FindOrEnd(text, ": \t\n", end + 1);
    return colon < text.size() && text[colon] == ':'
               ? MaskValue(text, colon + 1, " \t\n\"'")
               : end;
  }
  if (!NamesSecret(name)) return end;
  if (rest.starts_with('=')) {
    // In an argument such as --password=a b, the value runs to the end.
    const bool is_whole_argument = start == 0 && IsOption(name);
    return MaskValue(text, end + 1, is_whole_argument ? "" : " \t\n&;\"'");
  }
  // JSON has "token": VALUE.
  if (rest.starts_with("\":")) {
    return MaskValue(text, end + (rest.starts_with("\": ") ? 3 : 2), ",}\n");
  }
  // A header has Token: VALUE, and a login has token:VALUE@host.
  if (rest.starts_with(':') && !rest.starts_with("://")) {
    return rest.starts_with(": ") ? MaskValue(text, end + 2, "\n\"'")
                                  : MaskValue(text, end + 1, " \t\n\"'@");
  }
  // A script has --token VALUE.
  if (IsOption(name) && rest.starts_with(' ') && !rest.starts_with(" -"))
    return MaskValue(text, end + 1, " \t\n;");
  return end;
}

}  // namespace

std::vector<std::string> ReadArguments(pid_t pid) {
  constexpr size_t kMaxBytes = size_t{64} << 10;
  const std::string text =
      ReadProcFile(ProcessFolder(pid) + "/cmdline").substr(0, kMaxBytes);
  std::vector<std::string> arguments;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find('\0', at), text.size());
    arguments.push_back(text.substr(at, end - at));
    at = end + 1;
  }
  // A title is padded to the length of the arguments that it replaced.
  while (!arguments.empty() && arguments.back().empty()) arguments.pop_back();
  if (arguments.size() == 1) absl::StripTrailingAsciiWhitespace(&arguments[0]);
  return arguments;
}

std::vector<std::string> SecretValuesOf(const Command& command) {
  constexpr size_t kShortestSecret = 6;
  std::vector<std::string> secrets;
  for (const std::string& variable : command.env) {
    std::string value = variable.substr(variable.find('=') + 1);
    const auto shows_it = [&](const std::string& argument) {
      return argument.find(value) != std::string::npos;
    };
    if (value.size() >= kShortestSecret && !value.starts_with('/') &&
        std::ranges::none_of(command.argv, shows_it))
      secrets.push_back(std::move(value));
  }
  std::ranges::sort(secrets, std::greater(), &std::string::size);
  return secrets;
}

void MaskValues(const std::vector<std::string>& secrets,
                std::vector<std::string>& arguments) {
  for (std::string& argument : arguments) {
    for (const std::string& secret : secrets)
      absl::StrReplaceAll({{secret, std::string(kSecretMask)}}, &argument);
  }
}

std::string FormatCommandLine(const std::vector<std::string>& arguments) {
  std::string line;
  std::string_view previous;
  for (const std::string& argument : arguments) {
    std::string word = MaskSecrets(argument);
    const size_t colon = word.find(':');
    if (IsOption(previous) && NamesSecret(previous) && !IsOption(word)) {
      word = kSecretMask;
    } else if (IsUserOption(previous) && colon != std::string::npos) {
      word.replace(colon + 1, std::string::npos, kSecretMask);
    }
    const bool quoted =
        !line.empty() &&
        (word.empty() || word.find_first_of(" \t\n") != std::string::npos);
    if (!line.empty()) line += ' ';
    line += quoted ? "'" + word + "'" : word;
    if (line.size() > kMaxCommandLineBytes)
      return line.substr(0, kMaxCommandLineBytes - 3) + "...";
    previous = argument;
  }
  return line;
}

std::string MaskSecrets(std::string_view text) {
  std::string masked(text);
  MaskUrlPasswords(masked);
  for (size_t at = 0; at < masked.size();) {
    size_t end = at;
    while (end < masked.size() && IsNameCharacter(masked[end])) ++end;
    at = end == at ? at + 1 : MaskAfterName(masked, at, end);
  }
  return masked;
}

}  // namespace drover::process
