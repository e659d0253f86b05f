// Implements `drover backup`, which copies the store to a file or to stdout.

#include <functional>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/interrupt.h"
#include "client/cli/output/atomic_file.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

void RemindOfKey(Console& console) {
  console.Say(
      "keep a copy of the server's key file too, apart from the backup: "
      "encryption.key in its data folder, or its encryption_key_file. Without "
      "it, restored jobs that have an environment cannot run");
}

// Passes each piece of the backup to `keep`, and checks that all bytes came.
// Returns the backup's size and last job id.
absl::StatusOr<v1::BackupResponse> Download(
    const Invocation& invocation, Console& console,
    const std::function<absl::Status(const std::string&)>& keep) {
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  v1::BackupResponse summary;
  absl::Status kept;
  int64_t bytes = 0;
  const absl::Status sent = client.Backup([&](const v1::BackupResponse& piece) {
    summary.set_total_bytes(piece.total_bytes());
    summary.set_last_job_id(piece.last_job_id());
    bytes += std::ssize(piece.data());
    console.ShowProgress(
        absl::StrCat(bytes >> 20, " of ", piece.total_bytes() >> 20, " MiB"));
    kept = keep(piece.data());
    return kept.ok();
  });
  DROVER_RETURN_IF_ERROR(kept);
  if (absl::IsUnavailable(sent) && bytes > 0)
    return absl::UnavailableError(
        absl::StrCat("the backup was cut off: ", sent.message()));
  DROVER_RETURN_IF_ERROR(sent);
  if (bytes > 0 && bytes == summary.total_bytes()) return summary;
  return absl::DataLossError(absl::StrCat("the server sent ", bytes, " of ",
                                          summary.total_bytes(), " bytes"));
}

absl::StatusOr<int> BackUpToOutput(const Invocation& invocation,
                                   Console& console) {
  if (console.out_is_terminal() || invocation.json) {
    return absl::InvalidArgumentError(
        "a backup to - needs a pipe or a file, and no --json");
  }
  bool written = true;
  const auto summary = Download(invocation, console, [&](const auto& data) {
    written = console.Out(data);
    return console.write_status();
  });
  // Execute reports a failed write to the console.
  if (!written) return kExitFailure;
  DROVER_RETURN_IF_ERROR(summary.status());
  RemindOfKey(console);
  return kExitSuccess;
}

}  // namespace

absl::StatusOr<int> Backup(const Invocation& invocation, Console& console) {
  const std::string& path = *invocation.file;
  if (path == "-") return BackUpToOutput(invocation, console);
  AtomicFile file(path, invocation.force);
  DROVER_RETURN_IF_ERROR(file.Create());
  const InterruptHandler interrupts([&file](int) { file.Discard(); },
                                    /*give_up_message=*/"");
  const auto append = [&file](const auto& data) { return file.Append(data); };
  DROVER_ASSIGN_OR_RETURN(const auto summary,
                          Download(invocation, console, append));
  DROVER_RETURN_IF_ERROR(file.Publish());
  console.Out(invocation.json
                  ? JsonLine(summary)
                  : absl::StrCat("wrote ", ShellWord(path), ": ",
                                 summary.total_bytes(), " bytes, up to job ",
                                 summary.last_job_id(), "\n"));
  RemindOfKey(console);
  return kExitSuccess;
}

}  // namespace drover::cli
