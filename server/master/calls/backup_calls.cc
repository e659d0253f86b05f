#include "server/master/calls/backup_calls.h"

#include <optional>
#include <string>
#include <utility>

#include "client/base/status_macros.h"
#include "server/log/log.h"

namespace drover {

// Reads a piece only when one is asked for.
class BackupCalls::Transfer final
    : public Stream<v1::BackupResponse>,
      public std::enable_shared_from_this<Transfer> {
 public:
  using Piece = std::optional<v1::BackupResponse>;

  // Unless `refusal` is OK, it only says that.
  Transfer(BackupCalls& owner, absl::Status refusal) : owner_(owner) {
    if (!refusal.ok()) end_ = std::move(refusal);
  }

  void Next(Done<Piece> done) override {
    std::unique_lock lock(mutex_);
    done_ = std::move(done);
    if (!end_ && !ready_ && !std::exchange(reading_, true)) {
      absl::Status posted = owner_.backup_thread_.Post(
          [self = shared_from_this()] { self->ReadNextPiece(); });
      if (!posted.ok()) end_ = std::move(posted);
    }
    if (end_ || ready_) return AnswerAndUnlock(std::move(lock));
    alarm_ = owner_.alarms_.PostAfter(kHeartbeat, [self = shared_from_this()] {
      self->AnswerAndUnlock(std::unique_lock(self->mutex_));
    });
  }

  void Cancel() override { End(absl::CancelledError()); }

  void End(const absl::Status& status) {
    std::unique_lock lock(mutex_);
    if (end_) return;
    end_ = status;
    if (auto backup = std::exchange(backup_, nullptr)) {
      backup->Abandon();
      // Closing it may block, and the caller may not.
      owner_.backup_thread_.Post([backup = std::move(backup)] {}).IgnoreError();
    }
    AnswerAndUnlock(std::move(lock));
  }

  bool ended() {
    const std::lock_guard lock(mutex_);
    return end_.has_value();
  }

 private:
  // Proxies cut streams that are silent for much longer.
  static constexpr Duration kHeartbeat = std::chrono::seconds(15);

  void ReadNextPiece() {
    absl::StatusOr<v1::BackupResponse> piece = ReadPiece();
    if (!piece.ok() && !ended()) {
      Log(LogLevel::kWarn, "a backup failed",
          {{"why", std::string(piece.status().message())}});
    }
    if (!piece.ok()) return End(piece.status());
    if (piece->data().empty()) {
      Log(LogLevel::kInfo, "a backup has been sent",
          {{"bytes", piece->total_bytes()}});
      return End(absl::OkStatus());
    }
    std::unique_lock lock(mutex_);
    reading_ = false;
    ready_ = *std::move(piece);
    AnswerAndUnlock(std::move(lock));
  }

  absl::StatusOr<v1::BackupResponse> ReadPiece() {
    DROVER_ASSIGN_OR_RETURN(const auto backup, CheckedBackup());
    v1::BackupResponse piece;
    DROVER_ASSIGN_OR_RETURN(*piece.mutable_data(), backup->NextPiece());
    piece.set_total_bytes(backup->bytes());
    piece.set_last_job_id(backup->last_job().value());
    return piece;
  }

  absl::StatusOr<std::shared_ptr<Backup>> CheckedBackup() {
    std::unique_lock lock(mutex_);
    if (end_) return absl::CancelledError();
    if (backup_ != nullptr) return backup_;
    lock.unlock();
    DROVER_ASSIGN_OR_RETURN(auto backup, owner_.store_.BeginBackup());
    lock.lock();
    const bool wanted = !end_;
    if (wanted) backup_ = backup;
    lock.unlock();
    if (!wanted) return absl::CancelledError();
    DROVER_RETURN_IF_ERROR(backup->Check());
    return backup;
  }

  // To the caller that waits, if one does: the end, a piece, or else nothing
  // but a sign of life.
  void AnswerAndUnlock(std::unique_lock<std::mutex> lock) {
    const auto done = std::exchange(done_, nullptr);
    if (!done) return;
    absl::StatusOr<Piece> answer = Piece();
    if (!end_)
      answer = std::exchange(ready_, {}).value_or(v1::BackupResponse());
    if (end_ && !end_->ok()) answer = *end_;
    const auto alarm = std::exchange(alarm_, std::nullopt);
    lock.unlock();
    if (alarm) owner_.alarms_.Cancel(*alarm);
    done(std::move(answer));
  }

  BackupCalls& owner_;
  std::mutex mutex_;
  // All guarded by mutex_.
  std::shared_ptr<Backup> backup_;
  Done<Piece> done_;
  Piece ready_;
  std::optional<absl::Status> end_;
  std::optional<Executor::Alarm> alarm_;
  // ReadNextPiece is posted or running.
  bool reading_ = false;
};

std::shared_ptr<Stream<v1::BackupResponse>> BackupCalls::Start() {
  const std::lock_guard lock(mutex_);
  if (stopped_) return std::make_shared<Transfer>(*this, ShuttingDown());
  if (const auto latest = latest_.lock(); latest && !latest->ended()) {
    return std::make_shared<Transfer>(
        *this, absl::AbortedError("another backup is under way"));
  }
  auto transfer = std::make_shared<Transfer>(*this, absl::OkStatus());
  latest_ = transfer;
  return transfer;
}

void BackupCalls::Stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  const auto latest = latest_.lock();
  lock.unlock();
  if (latest != nullptr) latest->End(ShuttingDown());
  backup_thread_.Stop();
}

}  // namespace drover
