#include "server/replica.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/connection/secret_files.h"
#include "server/log/log.h"
#include "server/model/propagate.h"
#include "server/store/postgres/postgres_store.h"

namespace drover {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks{200};
// After yielding, how long it leaves the lead to others.
constexpr std::chrono::seconds kRightOfWay{1};

absl::Status Vacancy() {
  return absl::UnavailableError("no replica leads yet");
}

// A replica's own certificate serves it as a client too.
Credentials RelayCredentials(const FixedSettings& settings) {
  Credentials credentials = settings.credentials;
  credentials.token_file.clear();
  if (credentials.tls_ca.empty()) credentials.tls_ca = settings.tls_client_ca;
  return credentials;
}

}  // namespace

postgres::Target DatabaseOf(const FixedSettings& settings) {
  return {
      settings.store_uri,
      [file = settings.store_password_file]() -> absl::StatusOr<std::string> {
        DROVER_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(file));
        return text.substr(0, text.find_first_of("\r\n"));
      }};
}

Replica::Replica(Settings settings, std::string address, Access& access,
                 Reception& reception, KeyFile& key_file)
    : address_(std::move(address)),
      access_(access),
      reception_(reception),
      key_file_(key_file),
      settings_(std::move(settings)),
      election_(DatabaseOf(settings_.fixed)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Replica::~Replica() = default;

void Replica::Reconfigure(Settings settings) {
  const std::lock_guard lock(mutex_);
  reloaded_ = std::move(settings);
}

void Replica::Yield() {
  const std::lock_guard lock(mutex_);
  // A drain with nothing to wait for is over by then.
  if (!yield_at_) yield_at_ = std::chrono::steady_clock::now() + kBetweenLooks;
}

absl::Status Replica::Health() const {
  const std::lock_guard lock(mutex_);
  return health_;
}

void Replica::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    std::optional<Settings> reloaded = std::exchange(reloaded_, std::nullopt);
    const bool yields = !yielded_ && yield_at_ &&
                        std::chrono::steady_clock::now() >= *yield_at_;
    lock.unlock();

    if (reloaded) {
      reloaded->fixed = settings_.fixed;
      settings_ = *std::move(reloaded);
      if (reign_ != nullptr) reign_->Reconfigure(settings_);
    }
    yielded_ = yielded_ || yields;
    if (reign_ != nullptr && (yields || !election_.Check().ok())) {
      Log(yields ? LogLevel::kInfo : LogLevel::kWarn,
          yields ? "giving up the lead" : "lost the lead");
      StandDown(Vacancy());
      led_until_ = std::chrono::steady_clock::now();
    }
    const absl::Status found =
        reign_ != nullptr ? absl::OkStatus() : FindLeader();

    lock.lock();
    if (std::exchange(health_, found) != found && !found.ok() &&
        found != Vacancy())
      Log(LogLevel::kError, "can neither lead nor follow",
          {{"why", std::string(found.message())}});
    never_.wait_for(lock, stop, kBetweenLooks, [] { return false; });
  }
  StandDown(ShuttingDown());
}

absl::Status Replica::FindLeader() {
  absl::StatusOr<postgres::Leader> leader = election_.Look();
  const TimePoint now = std::chrono::steady_clock::now();
  if (leader.ok() && leader->secret.empty()) {
    StandDown(Vacancy());
    if (yielded_ && now < led_until_ + kRightOfWay) return Vacancy();
    leader = election_.Stand(address_, key_file_.keys().current());
  }
  if (leader.ok() && leader->secret.empty()) return Vacancy();
  if (leader.ok()) led_until_ = now;
  const absl::Status status = !leader.ok()      ? leader.status()
                              : leader->is_self ? Lead(*leader)
                                                : Follow(*leader);
  // One failed look is no reason to end the calls that the leader still
  // answers.
  if (!status.ok() && (leader.ok() || relay_ == nullptr ||
                       now > led_until_ + postgres::Election::kTerm))
    StandDown(absl::UnavailableError(
        absl::StrCat("this replica finds no leader: ", status.message())));
  return status;
}

absl::Status Replica::Lead(const postgres::Leader& self) {
  DROVER_ASSIGN_OR_RETURN(
      reign_,
      Reign::Begin(postgres::MakeStore(DatabaseOf(settings_.fixed), election_),
                   settings_, key_file_));
  access_.SetRelaySecret(self.secret);
  reception_.Direct(reign_->master());
  reign_->RunFeeds(settings_);
  Log(LogLevel::kInfo, "leading", {{"address", address_}});
  return absl::OkStatus();
}

absl::Status Replica::Follow(const postgres::Leader& leader) {
  const bool same = leader.secret == followed_secret_;
  // A new channel reads the certificates anew.
  if (same && !relay_->broken()) return absl::OkStatus();
  DROVER_ASSIGN_OR_RETURN(auto relay,
                          Relay::Open(leader.address, leader.secret,
                                      RelayCredentials(settings_.fixed)));
  reception_.Direct(nullptr, relay);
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

void Replica::StandDown(const absl::Status& why) {
  reception_.Direct(nullptr, nullptr, why);
  access_.SetRelaySecret("");
  if (const auto relay = std::exchange(relay_, nullptr)) relay->Close();
  followed_secret_.clear();
  reign_.reset();
  election_.Resign();
}

}  // namespace drover
