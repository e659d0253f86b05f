#include "server/master/calls/backup_calls.h"

#include <optional>
#include <string>
#include <utility>

#include "client/base/status_macros.h"
#include "server/log/log.h"

namespace drover {

// The stream of one backup. It reads a piece from the store only when the
// client is ready for one.
class BackupCalls::Transfer final
    : public Stream<v1::BackupResponse>,
      public std::enable_shared_from_this<Transfer> {
 public:
  using Piece = std::optional<v1::BackupResponse>;

  explicit Transfer(BackupCalls& owner) : owner_(owner) {}

  void Next(Done<Piece> done) override {
    mutex_.lock();
    done_ = std::move(done);
    if (!end_ && !ready_ && !std::exchange(reading_, true)) {
      absl::Status posted = owner_.backup_thread_.Post(
          [self = shared_from_this()] { self->ReadNextPiece(); });
      if (!posted.ok()) end_ = std::move(posted);
    }
    if (end_ || ready_) return AnswerAndUnlock();
    alarm_ = owner_.context_.alarms.PostAfter(kHeartbeat,
                                              [self = shared_from_this()] {
                                                self->mutex_.lock();
                                                self->AnswerAndUnlock();
                                              });
    mutex_.unlock();
  }

  void Cancel() override { End(absl::CancelledError()); }

  void End(const absl::Status& status) {
    mutex_.lock();
    if (end_) return mutex_.unlock();
    end_ = status;
    if (auto backup = std::exchange(backup_, nullptr)) {
      backup->Abandon();
      // Destroying a Backup may block, which this thread must not do.
      owner_.backup_thread_.Post([backup = std::move(backup)] {}).IgnoreError();
    }
    AnswerAndUnlock();
  }

  bool ended() {
    const MutexLock lock(mutex_);
    return end_.has_value();
  }

 private:
  // An empty message is sent after this long without a piece, because proxies
  // close streams that stay silent for much longer.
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
    mutex_.lock();
    reading_ = false;
    ready_ = *std::move(piece);
    AnswerAndUnlock();
  }

  absl::StatusOr<v1::BackupResponse> ReadPiece() {
    DROVER_ASSIGN_OR_RETURN(const auto backup, CheckedBackup());
    v1::BackupResponse piece;
    DROVER_ASSIGN_OR_RETURN(*piece.mutable_data(), backup->NextPiece());
    piece.set_total_bytes(backup->bytes());
    piece.set_last_job_id(backup->last_job().value());
    return piece;
  }

  // Returns the backup. The first call begins it and checks it for damage.
  absl::StatusOr<std::shared_ptr<Backup>> CheckedBackup() {
    MutexLock lock(mutex_);
    if (end_) return absl::CancelledError();
    if (backup_ != nullptr) return backup_;
    lock.unlock();
    DROVER_ASSIGN_OR_RETURN(auto backup, owner_.context_.store.BeginBackup());
    lock.lock();
    const bool wanted = !end_;
    if (wanted) backup_ = backup;
    lock.unlock();
    if (!wanted) return absl::CancelledError();
    DROVER_RETURN_IF_ERROR(backup->Check());
    return backup;
  }

  // Answers the pending Next, if there is one: with the end of the stream, the
  // piece that is ready, or else an empty message as a heartbeat.
  void AnswerAndUnlock() DROVER_RELEASES(mutex_) {
    const auto done = std::exchange(done_, nullptr);
    if (!done) return mutex_.unlock();
    absl::StatusOr<Piece> answer = Piece();
    if (!end_)
      answer = std::exchange(ready_, {}).value_or(v1::BackupResponse());
    if (end_ && !end_->ok()) answer = *end_;
    const auto alarm = std::exchange(alarm_, std::nullopt);
    mutex_.unlock();
    if (alarm) owner_.context_.alarms.Cancel(*alarm);
    done(std::move(answer));
  }

  BackupCalls& owner_;
  Mutex mutex_;
  std::shared_ptr<Backup> backup_ DROVER_GUARDED_BY(mutex_);
  Done<Piece> done_ DROVER_GUARDED_BY(mutex_);
  Piece ready_ DROVER_GUARDED_BY(mutex_);
  // Set once the stream has ended, to OK if the whole backup was read.
  std::optional<absl::Status> end_ DROVER_GUARDED_BY(mutex_);
  std::optional<Executor::Alarm> alarm_ DROVER_GUARDED_BY(mutex_);
  // Whether ReadNextPiece is posted or running.
  bool reading_ DROVER_GUARDED_BY(mutex_) = false;
};

std::shared_ptr<Stream<v1::BackupResponse>> BackupCalls::Start() {
  auto transfer = std::make_shared<Transfer>(*this);
  const MutexLock lock(mutex_);
  if (stopped_) {
    transfer->End(ShuttingDown());
  } else if (const auto latest = latest_.lock(); latest && !latest->ended()) {
    transfer->End(absl::AbortedError("another backup is under way"));
  } else {
    latest_ = transfer;
  }
  return transfer;
}

void BackupCalls::Stop() {
  MutexLock lock(mutex_);
  stopped_ = true;
  const auto latest = latest_.lock();
  lock.unlock();
  if (latest != nullptr) latest->End(ShuttingDown());
  backup_thread_.Stop();
}

}  // namespace drover
