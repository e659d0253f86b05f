#include "server/daemon/failover_controller.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/sleep.h"
#include "client/base/status_macros.h"
#include "client/connection/secret_files.h"
#include "server/log/log.h"
#include "server/store/postgres/postgres_store.h"

namespace drover {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{200};
constexpr std::chrono::seconds kElectionDelayStep{1};
// How long a leader's store may fail before the leader resigns. This doubles
// with each failed term (period as leader), in case a commit is only slow.
constexpr std::chrono::seconds kFirstFailureGrace{3};
constexpr int kMaxGraceDoublings = 4;
constexpr std::chrono::minutes kForgetFailedTermsAfter{5};
// How long a leader that resigns may take to commit its pending work.
constexpr std::chrono::seconds kFinalCommitTimeout{3};

absl::Status NoLeader() {
  return absl::UnavailableError("no replica leads yet");
}

// A replica presents its server certificate as its client certificate too.
Credentials RelayCredentials(const FixedSettings& settings) {
  Credentials credentials = settings.credentials;
  credentials.token_file.clear();
  if (credentials.tls_ca.empty()) credentials.tls_ca = settings.tls_client_ca;
  return credentials;
}

}  // namespace

postgres::Target PostgresTargetOf(const FixedSettings& settings) {
  return {
      settings.store_uri,
      [file = settings.store_password_file]() -> absl::StatusOr<std::string> {
        DROVER_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(file));
        return text.substr(0, text.find_first_of("\r\n"));
      }};
}

FailoverController::FailoverController(Settings settings, std::string address,
                                       Access& access, CallRouter& call_router,
                                       KeyFile& key_file)
    : address_(std::move(address)),
      access_(access),
      call_router_(call_router),
      key_file_(key_file),
      settings_(std::move(settings)),
      election_(PostgresTargetOf(settings_.fixed)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void FailoverController::Reconfigure(Settings settings) {
  const MutexLock lock(mutex_);
  reloaded_ = std::move(settings);
}

void FailoverController::YieldLead() {
  const MutexLock lock(mutex_);
  // Wait one poll, so that a drain with no running jobs ends before the
  // handover.
  if (!yield_at_) yield_at_ = std::chrono::steady_clock::now() + kPollPeriod;
}

absl::Status FailoverController::Health() const {
  const MutexLock lock(mutex_);
  return health_;
}

void FailoverController::Run(const std::stop_token& stop) {
  const std::stop_callback end_term(
      stop, [this] { election_.EndTermWithin(kFinalCommitTimeout); });
  while (!stop.stop_requested()) {
    MutexLock lock(mutex_);
    std::optional<Settings> reloaded = std::exchange(reloaded_, std::nullopt);
    const bool yields = !yielded_ && yield_at_ &&
                        std::chrono::steady_clock::now() >= *yield_at_;
    lock.unlock();

    if (reloaded) {
      reloaded->fixed = settings_.fixed;
      settings_ = *std::move(reloaded);
      if (instance_ != nullptr) instance_->Reconfigure(settings_);
    }
    yielded_ = yielded_ || yields;
    if (instance_ != nullptr && (yields || !election_.CheckLeading().ok())) {
      Log(yields ? LogLevel::kInfo : LogLevel::kWarn,
          yields ? "giving up the lead" : "lost the lead");
      if (!yields) NoteFailedTerm();
      StopLeadingOrFollowing(NoLeader());
      leader_seen_at_ = std::chrono::steady_clock::now();
    }
    const absl::Status found =
        instance_ != nullptr ? CheckWrites() : FindLeader(stop);
    if (stop.stop_requested()) break;

    lock.lock();
    if (std::exchange(health_, found) != found && !found.ok() &&
        found != NoLeader())
      Log(LogLevel::kError, "can neither lead nor follow",
          {{"why", std::string(found.message())}});
    lock.unlock();
    SleepUntil(std::chrono::steady_clock::now() + kPollPeriod, stop);
  }
  StopLeadingOrFollowing(ShuttingDown());
}

absl::Status FailoverController::CheckWrites() {
  const absl::Status health = instance_->master()->Health();
  const TimePoint now = std::chrono::steady_clock::now();
  if (health.ok()) healthy_at_ = now;
  if (now > failed_at_ + kForgetFailedTermsAfter) failed_terms_ = 0;
  const int doublings = std::min(failed_terms_, kMaxGraceDoublings);
  if (now - healthy_at_ < kFirstFailureGrace * (1 << doublings))
    return absl::OkStatus();
  Log(LogLevel::kError, "giving up the lead, as this replica cannot write",
      {{"why", std::string(health.message())}});
  NoteFailedTerm();
  election_.EndTermWithin(std::chrono::seconds(0));
  StopLeadingOrFollowing(absl::UnavailableError(health.message()));
  return NoLeader();
}

void FailoverController::NoteFailedTerm() {
  failed_at_ = std::chrono::steady_clock::now();
  failed_last_term_ = true;
  ++failed_terms_;
}

// A replica that has not failed goes first, and one that has just failed goes
// last.
std::chrono::seconds FailoverController::ElectionDelay() const {
  if (failed_last_term_) return 2 * kElectionDelayStep;
  const bool has_failed =
      failed_terms_ > 0 &&
      std::chrono::steady_clock::now() < failed_at_ + kForgetFailedTermsAfter;
  return has_failed || yielded_ ? kElectionDelayStep : std::chrono::seconds(0);
}

absl::Status FailoverController::FindLeader(const std::stop_token& stop) {
  // An empty secret means that no replica leads.
  absl::StatusOr<postgres::Leader> leader = election_.CurrentLeader(stop);
  const TimePoint now = std::chrono::steady_clock::now();
  if (leader.ok() && leader->secret.empty()) {
    StopLeadingOrFollowing(NoLeader());
    if (!no_leader_since_) no_leader_since_ = now;
    if (now < *no_leader_since_ + ElectionDelay()) return NoLeader();
    leader = election_.TryToLead(address_, key_file_.keys().current(), stop);
  }
  if (leader.ok() && leader->secret.empty()) return NoLeader();
  if (leader.ok()) {
    leader_seen_at_ = now;
    no_leader_since_.reset();
    failed_last_term_ = false;
  }
  const absl::Status status = !leader.ok()      ? leader.status()
                              : leader->is_self ? Lead(*leader)
                                                : Follow(*leader);
  if (!status.ok() && leader.ok() && leader->is_self) NoteFailedTerm();
  // One failed poll of the database is no reason to end relayed calls, which
  // the leader may still be answering.
  if (!status.ok() && (leader.ok() || relay_ == nullptr ||
                       now > leader_seen_at_ + postgres::Election::kTerm))
    StopLeadingOrFollowing(absl::UnavailableError(
        absl::StrCat("this replica finds no leader: ", status.message())));
  return status;
}

absl::Status FailoverController::Lead(const postgres::Leader& self) {
  DROVER_ASSIGN_OR_RETURN(
      instance_,
      MasterInstance::Begin(
          postgres::MakeStore(PostgresTargetOf(settings_.fixed), election_),
          settings_, key_file_));
  healthy_at_ = std::chrono::steady_clock::now();
  access_.SetRelaySecret(self.secret);
  call_router_.SetDestination(instance_->master());
  instance_->RunFeeds(settings_);
  Log(LogLevel::kInfo, "leading", {{"address", address_}});
  return absl::OkStatus();
}

absl::Status FailoverController::Follow(const postgres::Leader& leader) {
  const bool same = leader.secret == followed_secret_;
  // A broken relay is replaced, which also reads the certificates again.
  if (same && !relay_->broken()) return absl::OkStatus();
  DROVER_ASSIGN_OR_RETURN(auto relay,
                          Relay::Open(leader.address, leader.secret,
                                      RelayCredentials(settings_.fixed)));
  call_router_.SetDestination(nullptr, relay);
  if (const auto former = std::exchange(relay_, relay)) former->Close();
  followed_secret_ = leader.secret;
  if (same) return absl::OkStatus();
  Log(LogLevel::kInfo, "following", {{"leader", leader.address}});
  if (const Keyring keys = key_file_.keys();
      leader.key && !keys.Has(leader.key)) {
    Log(LogLevel::kError,
        "this replica lacks the leader's encryption key, so if it comes to "
        "lead, the jobs that have an environment will wait; give every "
        "replica the same key file",
        {{"key", FormatKeyId(leader.key)}, {"file", keys.file()}});
  }
  return absl::OkStatus();
}

void FailoverController::StopLeadingOrFollowing(const absl::Status& why) {
  call_router_.SetDestination(nullptr, nullptr, why);
  access_.SetRelaySecret("");
  if (const auto relay = std::exchange(relay_, nullptr)) relay->Close();
  followed_secret_.clear();
  election_.EndTermWithin(kFinalCommitTimeout);
  instance_.reset();
  election_.Resign();
}

}  // namespace drover
