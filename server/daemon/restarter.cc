#include "server/daemon/restarter.h"

#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/base/quantities.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "client/connection/secret_files.h"
#include "server/config/gpus.h"
#include "server/daemon/key_file.h"
#include "server/daemon/port_check.h"
#include "server/daemon/secrets.h"
#include "server/log/log.h"
#include "server/rpc/tls.h"

namespace drover {
namespace {

// These notes and this answer pass between different versions of the program,
// so they must not change. The notes of the ports are in the order of Port.
constexpr char kCheckNote[] = "CHECK";
constexpr std::array kPortNotes = {"GRPC_PORT", "METRICS_PORT"};
constexpr char kFitForRestart[] = "this program can take over\n";
// What --check prints in a version that knows nothing of restarts.
constexpr char kGoodButOld[] = "the configuration is good";

// Returns 0 if the earlier program did not listen there.
uint16_t EarlierPort(const ProgramStart& start, Restarter::Port port) {
  const auto note = start.Note(kPortNotes[static_cast<size_t>(port)]);
  return ParseCount(note.value_or(""), 0, UINT16_MAX).value_or(0);
}

absl::Status CheckPortsForRestart(const ProgramStart& start,
                                  const FixedSettings& fixed) {
  using enum Restarter::Port;
  for (const auto& address : {fixed.listen, fixed.metrics_listen}) {
    if (!address) continue;
    // The running process will release its own ports.
    const bool is_held = address->port == EarlierPort(start, kGrpc) ||
                         address->port == EarlierPort(start, kMetrics);
    DROVER_RETURN_IF_ERROR(
        CheckPortIsFree(is_held ? HostPort{address->host, 0} : *address));
  }
  return absl::OkStatus();
}

absl::Status CheckSecretFilesForRestart(const FixedSettings& fixed) {
  DROVER_RETURN_IF_ERROR(KeyFile::Check(fixed));
  if (!fixed.store_password_file.empty())
    DROVER_RETURN_IF_ERROR(ReadSecretFile(fixed.store_password_file).status());
  if (!fixed.listen) return absl::OkStatus();
  const Credentials& own = fixed.credentials;
  if (!own.token_file.empty())
    DROVER_RETURN_IF_ERROR(ReadTokens(own.token_file).status());
  for (const auto& [scope, file] : fixed.token_files)
    DROVER_RETURN_IF_ERROR(ReadTokens(file).status());
  if (own.tls_cert.empty()) return absl::OkStatus();
  return ServerTls::Load({own.tls_cert, own.tls_key, fixed.tls_client_ca})
      .status();
}

}  // namespace

absl::Status Restarter::Request() {
  constexpr size_t kMaxReasonBytes = 2048;
  absl::Status status = closed_ ? absl::OkStatus() : Check();
  if (closed_) status = absl::FailedPreconditionError("it is stopping");
  if (status.ok()) {
    accepted_ = true;
    on_accepted_();
    return status;
  }
  const std::string why =
      Printable(std::string(status.message()), kMaxReasonBytes);
  Log(LogLevel::kError, "restart refused; nothing has changed", {{"why", why}});
  return absl::FailedPreconditionError("cannot restart: " + why);
}

absl::Status Restarter::Check() const {
  DROVER_RETURN_IF_ERROR(CheckKeepsItsJobs());
  ProgramStart::Notes notes = PortNotes();
  notes[kCheckNote] = "1";
  DROVER_ASSIGN_OR_RETURN(const std::string answer,
                          start_.Run("--check", notes));
  if (absl::StrContains(answer, kFitForRestart)) return absl::OkStatus();
  const std::string& program = start_.program().native();
  const absl::string_view reason =
      absl::StripPrefix(absl::StripAsciiWhitespace(answer), "droverd: ");
  if (reason.empty() || reason == kGoodButOld) {
    return absl::FailedPreconditionError(
        program + " is not a droverd that can take over running jobs");
  }
  return absl::FailedPreconditionError(
      absl::StrCat(program, " --check says: ", reason));
}

absl::Status Restarter::CheckKeepsItsJobs() const {
  if (fixed_.store == StoreKind::kMemory) {
    return absl::FailedPreconditionError(
        "the store is in memory, so every job would be lost");
  }
  if (std::error_code error; std::filesystem::is_fifo(flags_.config, error)) {
    return absl::FailedPreconditionError(
        "the configuration came from a pipe, and cannot be read again");
  }
  // The file may have keys that only the new program knows. If it is bad, that
  // program says so.
  const absl::StatusOr<Settings> settings = flags_.LoadSettings();
  if (!settings.ok()) return absl::OkStatus();
  const FixedSettings& next = settings->fixed;
  if (next.data_dir == fixed_.data_dir && next.store == fixed_.store)
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      "data_dir or store has changed, so the new process would not find the "
      "running jobs; stop it and start it again");
}

ProgramStart::Notes Restarter::PortNotes() const {
  ProgramStart::Notes notes;
  for (size_t i = 0; i < kPortNotes.size(); ++i)
    notes[kPortNotes[i]] = absl::StrCat(bound_[i].load());
  return notes;
}

bool Restarter::has_restarted() const {
  return start_.Note(kPortNotes.front()).has_value();
}

HostPort Restarter::AddressFor(Port port, HostPort configured) const {
  const HostPort earlier{configured.host, EarlierPort(start_, port)};
  const bool reuse = configured.port == 0 && earlier.port != 0 &&
                     CheckPortIsFree(earlier).ok();
  if (reuse) configured.port = earlier.port;
  return configured;
}

void Restarter::Exec() const {
  Log(LogLevel::kInfo, "starting the new program",
      {{"program", start_.program().native()}});
  start_.Exec(PortNotes());
}

bool IsRestartCheck(const ProgramStart& start) {
  return start.Note(kCheckNote).has_value();
}

absl::StatusOr<std::string> AnswerRestartCheck(const ProgramStart& start,
                                               const Settings& settings) {
  const FixedSettings& fixed = settings.fixed;
  if (settings.gpus)
    DROVER_RETURN_IF_ERROR(AvailableGpus(settings.gpus).status());
  DROVER_RETURN_IF_ERROR(CheckPortsForRestart(start, fixed));
  DROVER_RETURN_IF_ERROR(fixed.role == Role::kWorker
                             ? CheckMasters(settings.masters, fixed.credentials)
                             : CheckSecretFilesForRestart(fixed));
  return kFitForRestart;
}

}  // namespace drover
