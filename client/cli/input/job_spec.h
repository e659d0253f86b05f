// From a command line to the API's JobSpec.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/input/caller.h"
#include "client/cli/input/invocation.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// A batch's `defaults`, from the flags alone. `caller` is only for the values
// of `--env NAME`.
absl::StatusOr<v1::JobSpec> ParseJobFlags(const JobFlags& flags,
                                          const Caller& caller);

// For a server on this machine: makes commands run in the caller's folder, with
// its umask, niceness and limits and,
// without --clean-env, with the caller's environment less DROVER_TOKEN.
absl::Status InheritFromCaller(const JobFlags& flags, const Caller& caller,
                               v1::JobSpec& defaults);
// Makes a folder that is relative, or begins with ~, absolute.
void ResolveCwd(const Caller& caller, v1::Command& command);
// For a server on another machine: refuses a folder that begins with ~.
absl::Status CheckRemoteCwd(const v1::Command& command);

// Refuses a command line that names no work, or one of the caller's
// descriptors.
absl::Status CheckWords(const JobFlags& flags,
                        const std::vector<std::string>& words);
absl::Status RejectInheritedDescriptor(std::string_view word);
void SetOutputFiles(const std::optional<std::string>& stdout_file,
                    const std::optional<std::string>& stderr_file,
                    v1::Command& command);
std::vector<std::string> ShellCommand(std::string script);
// The job that runs `words`: the task's args, or else a command's argv.
v1::JobSpec MakeJob(const JobFlags& flags, std::vector<std::string> words);

// As a command's `stdin`, or a task's `payload`.
void SetInput(std::string bytes, v1::JobSpec& job);

// Rewrites the server's "jobs[N]" in `error` as the line that the job came
// from. `lines` has the number of each job's line.
absl::Status AttributeToLine(const absl::Status& error,
                             std::span<const int64_t> lines,
                             const char* unit = "line");

}  // namespace drover::cli
