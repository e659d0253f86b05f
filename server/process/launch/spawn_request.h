// What the server tells a helper in order to start a command, and what the
// helper says if the command cannot be started.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/process/command.h"

namespace drover::process {

// Encodes all that a helper needs to start the command, apart from descriptors.
// No string in it may hold a NUL. Only a helper of the same executable decodes
// this, so the format may change freely.
std::string EncodeCommand(const Command& command);

inline constexpr char kScratchVariablePrefix[] = "DROVER_TMPDIR=";

// The pointers are into the encoded bytes.
struct DecodedCommand {
  // Takes "NAME=", and returns the value in `env`, or null.
  const char* FindVariable(const char* prefix) const;
  // Adds NAME=VALUE to `env`, in place of any other value. It is not copied.
  void SetVariable(const char* variable);

  ProcessSettings settings;
  bool prefer_bash = false;
  bool wants_scratch_folder = false;
  bool merge_stderr = false;
  std::optional<Rights> rights;
  const char* cwd = "";
  const char* stdout_file = "";
  const char* stderr_file = "";
  const char* cgroup = "";
  std::vector<const char*> argv;
  std::vector<const char*> env;
};

DecodedCommand DecodeCommand(std::string_view encoded);

// A later release may read these values, so add new ones at the end.
enum class SpawnStep : int32_t {
  kNone,
  kSetUp,
  kEnterFolder,
  kOpenStdout,
  kOpenStderr,
  kExecute,
  // The program exists, but its interpreter or dynamic loader does not.
  kFindInterpreter,
  kEnterCgroup,
  kApplyRights,
};

// How many bytes of a program are read to find the name of its interpreter.
inline constexpr size_t kProgramStartBytes = 128;

// This is part of the helper's protocol, so its layout may not change.
struct SpawnFailure {
  SpawnStep step = SpawnStep::kNone;
  int32_t error = 0;  // The errno of `step`.
  // For kFindInterpreter, the program's first bytes, and for kApplyRights, a
  // message. It is padded with NULs.
  std::array<char, kProgramStartBytes> program_start = {};
};

}  // namespace drover::process
