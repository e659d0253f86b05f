#include "server/process/launch/spawn_request.h"

#include <cstring>

namespace drover::process {
namespace {

// An encoded command begins with this, and its strings follow.
struct Numbers {
  ProcessSettings settings;
  bool prefer_bash = false;
};

// Each string of an encoded command starts with one of these and ends in NUL.
constexpr char kFolderTag = 'd';
constexpr char kStdoutTag = '1';
constexpr char kStderrTag = '2';
constexpr char kCgroupTag = 'g';
constexpr char kArgumentTag = 'a';
constexpr char kVariableTag = 'e';

}  // namespace

std::string EncodeCommand(const Command& command) {
  const Numbers numbers = {command.settings, command.prefer_bash};
  std::string encoded(reinterpret_cast<const char*>(&numbers), sizeof numbers);
  const auto append = [&encoded](char tag, const std::string& text) {
    encoded += tag;
    encoded += text;
    encoded += '\0';
  };
  append(kFolderTag, command.cwd);
  append(kStdoutTag, command.stdout_file);
  append(kStderrTag, command.stderr_file);
  append(kCgroupTag, command.cgroup);
  for (const std::string& argument : command.argv)
    append(kArgumentTag, argument);
  for (const std::string& variable : command.env)
    append(kVariableTag, variable);
  return encoded;
}

DecodedCommand DecodeCommand(std::string_view encoded) {
  Numbers numbers;
  if (encoded.size() < sizeof numbers) return {};
  std::memcpy(&numbers, encoded.data(), sizeof numbers);
  encoded.remove_prefix(sizeof numbers);
  DecodedCommand command = {.settings = numbers.settings,
                            .prefer_bash = numbers.prefer_bash};
  for (size_t end = encoded.find('\0'); end != std::string_view::npos;
       end = encoded.find('\0')) {
    const char* text = &encoded[0] + 1;
    if (encoded[0] == kFolderTag) command.cwd = text;
    if (encoded[0] == kStdoutTag) command.stdout_file = text;
    if (encoded[0] == kStderrTag) command.stderr_file = text;
    if (encoded[0] == kCgroupTag) command.cgroup = text;
    if (encoded[0] == kArgumentTag) command.argv.push_back(text);
    if (encoded[0] == kVariableTag) command.env.push_back(text);
    encoded.remove_prefix(end + 1);
  }
  return command;
}

}  // namespace drover::process
