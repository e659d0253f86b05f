// Builds the API's JobSpec from the command line's job options and words.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/input/invocation.h"
#include "client/cli/input/shell_context.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// Converts the job options into the `defaults` of a ScheduleRequest. `caller`
// is used only to look up the values for `--env NAME`.
absl::StatusOr<v1::JobSpec> ParseJobFlags(const JobFlags& flags,
                                          const ShellContext& caller);

// Makes commands run with the caller's working folder, umask, niceness and
// limits. Without --clean-env, they also get the caller's environment, except
// DROVER_TOKEN. Use it only if the server is on this machine.
absl::Status InheritFromCaller(const JobFlags& flags,
                               const ShellContext& caller,
                               v1::JobSpec& defaults);

// A job's share of its worker overrides OMP_NUM_THREADS and
// CUDA_VISIBLE_DEVICES in an inherited `env`. This moves those that the user
// has given explicitly to `raw_env`, which is never overridden.
void PinShareVariables(v1::Command& command);
// Expands a leading ~ in the command's working folder, and makes it absolute.
void ResolveCwd(const ShellContext& caller, v1::Command& command);
// Rejects a working folder that begins with ~. Use it if the server is on
// another machine, where the home folder is not known.
absl::Status CheckRemoteCwd(const v1::Command& command);

// Rejects a command line that has no command or task, or that fails
// RejectInheritedDescriptor.
absl::Status CheckWords(const JobFlags& flags,
                        const std::vector<std::string>& words);
void SetOutputFiles(const std::optional<std::string>& stdout_file,
                    const std::optional<std::string>& stderr_file,
                    v1::Command& command);
std::vector<std::string> ShellCommand(std::string script);
// `words` become the command's argv or, with --task, the task's arguments.
v1::JobSpec MakeJob(const JobFlags& flags, std::vector<std::string> words);

// Stores `bytes` as a command's `stdin`, or as a task's `payload`.
void SetInput(std::string bytes, v1::JobSpec& job);

// Replaces "jobs[N]" in an error from the server with the line of input that
// the job came from. `lines[N]` is the number of that line, and `unit` is the
// word for it in the message.
absl::Status AttributeToLine(const absl::Status& error,
                             std::span<const int64_t> lines,
                             const char* unit = "line");

}  // namespace drover::cli
