// Implements `drover restart`, which has the server or a worker start its
// program anew, and waits until the new process serves.

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/base/starting.h"
#include "client/base/status_macros.h"
#include "client/base/time.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/input/values.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/text.h"
#include "client/session.h"

namespace drover::cli {
namespace {

// How long neither the old process nor the new one may be seen.
constexpr std::chrono::seconds kLongestAbsence{30};

// What one look at the restarting process has found.
enum class Sighting { kNothing, kNotReady, kNewProcess };

absl::StatusOr<Sighting> SightingAfter(const absl::Status& error) {
  if (!absl::IsUnavailable(error)) return error;
  return absl::StrContains(error.message(), client::kServerIsStarting)
             ? Sighting::kNotReady
             : Sighting::kNothing;
}

// Asks for the restart, and calls `look` until it finds the new process.
absl::Status RestartAndWait(
    const client::Client& client, const std::string& worker,
    const std::function<absl::StatusOr<Sighting>()>& look) {
  constexpr std::chrono::milliseconds kPollInterval{50};
  const absl::Status asked = client.Restart(worker);
  if (absl::IsUnimplemented(asked)) {
    return absl::FailedPreconditionError(
        "this server is too old to restart itself; stop it and start it again");
  }
  DROVER_RETURN_IF_ERROR(asked);
  for (auto seen = client::Clock::now();
       client::Clock::now() - seen < kLongestAbsence;
       std::this_thread::sleep_for(kPollInterval)) {
    DROVER_ASSIGN_OR_RETURN(const Sighting sighting, look());
    if (sighting == Sighting::kNewProcess) return absl::OkStatus();
    if (sighting == Sighting::kNotReady) seen = client::Clock::now();
  }
  return absl::UnavailableError(absl::StrCat(
      worker.empty() ? "the server" : worker, " has not come back in ",
      kLongestAbsence.count(), "s; its log says why"));
}

absl::StatusOr<v1::ServerStatus> RestartServer(const client::Client& client) {
  DROVER_ASSIGN_OR_RETURN(v1::ServerStatus server, client.GetServerStatus());
  const WallTime old_start = FromProto(server.start_time());
  const auto look = [&]() -> absl::StatusOr<Sighting> {
    const auto now = client.GetServerStatus();
    if (!now.ok()) return SightingAfter(now.status());
    server = *now;
    return FromProto(server.start_time()) == old_start ? Sighting::kNotReady
                                                       : Sighting::kNewProcess;
  };
  DROVER_RETURN_IF_ERROR(RestartAndWait(client, "", look));
  return server;
}

// The new process may or may not have the old one's instance, and other workers
// may have its name. So it is known by a start time that none of those had.
absl::StatusOr<v1::Worker> RestartWorker(const client::Client& client,
                                         const std::string& which) {
  DROVER_ASSIGN_OR_RETURN(const auto before, client.ListWorkers());
  const auto is_named = [&](const v1::Worker& worker) {
    return worker.name() == which || worker.instance() == which;
  };
  const auto old = std::ranges::find_if(before.workers(), is_named);
  const std::string name = old == before.workers().end() ? which : old->name();
  const auto is_new = [&](const v1::Worker& worker) {
    return worker.name() == name && worker.has_start_time() &&
           std::ranges::none_of(before.workers(), [&](const auto& earlier) {
             return FromProto(earlier.start_time()) ==
                    FromProto(worker.start_time());
           });
  };
  v1::Worker restarted;
  const auto look = [&]() -> absl::StatusOr<Sighting> {
    const auto now = client.ListWorkers();
    if (!now.ok()) return SightingAfter(now.status());
    Sighting sighting = Sighting::kNothing;
    for (const v1::Worker& worker : now->workers()) {
      if (worker.health() == v1::Worker::DISCONNECTED) continue;
      if (is_new(worker)) {
        restarted = worker;
        return Sighting::kNewProcess;
      }
      if (is_named(worker)) sighting = Sighting::kNotReady;
    }
    return sighting;
  };
  DROVER_RETURN_IF_ERROR(RestartAndWait(client, which, look));
  return restarted;
}

}  // namespace

absl::StatusOr<int> Restart(const Invocation& invocation, Console& console) {
  const std::optional<std::string>& worker = invocation.worker;
  // An empty name probably comes from a shell variable that is not set.
  if (worker == "") return absl::InvalidArgumentError("WORKER is empty");
  DROVER_RETURN_IF_ERROR(CheckUtf8("restart", worker.value_or("")));
  DROVER_ASSIGN_OR_RETURN(const auto client,
                          Connect(invocation, console, Patience::kExpectant));
  const auto print = [&](const auto& process, const std::string& name) {
    console.Out(invocation.json
                    ? JsonLine(process)
                    : absl::StrCat("restarted ", Printable(name), ": version ",
                                   Printable(process.version()), "\n"));
    return kExitSuccess;
  };
  if (worker) {
    DROVER_ASSIGN_OR_RETURN(const auto process, RestartWorker(client, *worker));
    return print(process, process.name());
  }
  DROVER_ASSIGN_OR_RETURN(const auto process, RestartServer(client));
  return print(process, "the server");
}

}  // namespace drover::cli
