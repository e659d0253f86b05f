#include "server/process/launch/spawn_request.h"

#include <cstdlib>
#include <cstring>

namespace drover::process {
namespace {

// An encoded command begins with this, and its strings follow.
struct Numbers {
  ProcessSettings settings;
  bool prefer_bash = false;
  bool wants_scratch_folder = false;
  bool merge_stderr = false;
  bool has_rights = false;
  Rights::Purpose purpose = Rights::Purpose::kJob;
  pid_t inspected = 0;
  Confinement confinement = Confinement::kNone;
  bool has_user = false;
  uid_t uid = 0;
  gid_t gid = 0;
};

// Each string of an encoded command starts with one of these and ends in NUL.
constexpr char kFolderTag = 'd';
constexpr char kStdoutTag = '1';
constexpr char kStderrTag = '2';
constexpr char kCgroupTag = 'g';
constexpr char kArgumentTag = 'a';
constexpr char kVariableTag = 'e';
constexpr char kGroupTag = 'G';
constexpr char kDataFolderTag = 'D';
constexpr char kHiddenFileTag = 'H';
constexpr char kReadOnlyFileTag = 'R';
constexpr char kWorkFolderTag = 'W';

Numbers NumbersOf(const Command& command) {
  Numbers numbers = {command.settings, command.prefer_bash,
                     command.wants_scratch_folder, command.merge_stderr};
  if (command.rights == nullptr) return numbers;
  const Rights& rights = *command.rights;
  numbers.has_rights = true;
  numbers.purpose = rights.purpose;
  numbers.inspected = rights.inspected;
  numbers.confinement = rights.confinement;
  if (!rights.user) return numbers;
  numbers.has_user = true;
  numbers.uid = rights.user->uid;
  numbers.gid = rights.user->gid;
  return numbers;
}

// A helper has no use for the user's name and home, so they are left out.
std::optional<Rights> RightsIn(const Numbers& numbers) {
  if (!numbers.has_rights) return std::nullopt;
  Rights rights = {.purpose = numbers.purpose,
                   .inspected = numbers.inspected,
                   .confinement = numbers.confinement};
  if (numbers.has_user)
    rights.user = Account{.uid = numbers.uid, .gid = numbers.gid};
  return rights;
}

void DecodeStringOfRights(char tag, const char* text, Rights& rights) {
  ProtectedPaths& paths = rights.paths;
  if (tag == kDataFolderTag) paths.data_folders.emplace_back(text);
  if (tag == kHiddenFileTag) paths.hidden_files.emplace_back(text);
  if (tag == kReadOnlyFileTag) paths.read_only_files.emplace_back(text);
  if (tag == kWorkFolderTag) paths.work_folders.emplace_back(text);
  if (tag == kGroupTag && rights.user)
    rights.user->groups.push_back(std::strtoul(text, nullptr, 10));
}

}  // namespace

std::string EncodeCommand(const Command& command) {
  const Numbers numbers = NumbersOf(command);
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
  const auto append_all = [&](char tag, const std::vector<std::string>& texts) {
    for (const std::string& text : texts) append(tag, text);
  };
  append_all(kArgumentTag, command.argv);
  append_all(kVariableTag, command.env);
  if (command.rights == nullptr) return encoded;
  const Rights& rights = *command.rights;
  append_all(kDataFolderTag, rights.paths.data_folders);
  append_all(kHiddenFileTag, rights.paths.hidden_files);
  append_all(kReadOnlyFileTag, rights.paths.read_only_files);
  append_all(kWorkFolderTag, rights.paths.work_folders);
  if (!rights.user) return encoded;
  for (const gid_t group : rights.user->groups)
    append(kGroupTag, std::to_string(group));
  return encoded;
}

const char* DecodedCommand::FindVariable(const char* prefix) const {
  const size_t size = std::strlen(prefix);
  for (const char* variable : env) {
    if (std::strncmp(variable, prefix, size) == 0) return variable + size;
  }
  return nullptr;
}

void DecodedCommand::SetVariable(const char* variable) {
  const size_t prefix_size = std::strcspn(variable, "=") + 1;
  std::erase_if(env, [&](const char* other) {
    return std::strncmp(other, variable, prefix_size) == 0;
  });
  env.push_back(variable);
}

DecodedCommand DecodeCommand(std::string_view encoded) {
  Numbers numbers;
  if (encoded.size() < sizeof numbers) return {};
  std::memcpy(&numbers, encoded.data(), sizeof numbers);
  encoded.remove_prefix(sizeof numbers);
  DecodedCommand command = {
      .settings = numbers.settings,
      .prefer_bash = numbers.prefer_bash,
      .wants_scratch_folder = numbers.wants_scratch_folder,
      .merge_stderr = numbers.merge_stderr,
      .rights = RightsIn(numbers)};
  for (size_t end = encoded.find('\0'); end != std::string_view::npos;
       end = encoded.find('\0')) {
    const char* text = &encoded[0] + 1;
    if (encoded[0] == kFolderTag) command.cwd = text;
    if (encoded[0] == kStdoutTag) command.stdout_file = text;
    if (encoded[0] == kStderrTag) command.stderr_file = text;
    if (encoded[0] == kCgroupTag) command.cgroup = text;
    if (encoded[0] == kArgumentTag) command.argv.push_back(text);
    if (encoded[0] == kVariableTag) command.env.push_back(text);
    if (command.rights) DecodeStringOfRights(encoded[0], text, *command.rights);
    encoded.remove_prefix(end + 1);
  }
  return command;
}

}  // namespace drover::process
