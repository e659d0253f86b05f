#include "server/store/sqlite/encryption_migration.h"

#include <unistd.h>

#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/log/log.h"
#include "server/model/environment.h"
#include "server/store/sqlite/backup.h"
#include "server/store/sqlite/connection.h"
#include "server/store/sqlite/file_system.h"
#include "server/store/sqlite/schema.h"
#include "server/store/sqlite/staged_database.h"

namespace drover {
namespace {

// Copies every row from the attached database `old`, and encrypts the
// environments in the specs and defaults.
absl::Status CopyRows(SqliteConnection& db, const Keyring& keys) {
  DROVER_RETURN_IF_ERROR(db.RunScript("BEGIN; DELETE FROM main.head"));
  for (const char* table : {"head", "pages", "events", "details", "requests",
                            "entries", "output"}) {
    DROVER_RETURN_IF_ERROR(db.RunScript(absl::StrCat(
        "INSERT INTO main.", table, " SELECT * FROM old.", table)));
  }
  DROVER_RETURN_IF_ERROR(db.ForEachRow(
      "SELECT first_job, defaults, specs FROM old.specs",
      [&](SqliteConnection::Row row) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(const std::string specs,
                                EncryptStoredSpecs(keys, row.Bytes(2)));
        return db.Run(
            "INSERT INTO main.specs VALUES"
            " (?1, ?2, ?3, checksum(0, ?1, ?2, ?3))",
            {row.Integer(0), row.Integer(1), specs});
      }));
  DROVER_RETURN_IF_ERROR(db.ForEachRow(
      "SELECT first_job, spec FROM old.defaults",
      [&](SqliteConnection::Row row) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(const std::string spec,
                                EncryptStoredSpec(keys, row.Bytes(1)));
        return db.Run(
            "INSERT INTO main.defaults VALUES (?1, ?2, checksum(0, ?1, ?2))",
            {row.Integer(0), spec});
      }));
  return db.RunScript("COMMIT");
}

// Fills `staged` with the migrated contents of `file`, which take `bytes`.
absl::Status FillStagedFile(const std::string& staged,
                            const std::filesystem::path& file, uintmax_t bytes,
                            bool is_backup, const Keyring& keys) {
  std::error_code ignored;
  if (std::filesystem::space(file, ignored).available < bytes)
    return absl::ResourceExhaustedError("the disk is too full");
  DROVER_ASSIGN_OR_RETURN(const auto db, ConnectToStaged(staged));
  DROVER_RETURN_IF_ERROR(
      Migrate(*db, SqliteMigrations().first(kSqliteUnencryptedVersion)));
  DROVER_RETURN_IF_ERROR(
      db->Run("ATTACH CAST(? AS TEXT) AS old", {file.native()}));
  DROVER_RETURN_IF_ERROR(CopyRows(*db, keys));
  DROVER_RETURN_IF_ERROR(db->RunScript("DETACH old"));
  DROVER_RETURN_IF_ERROR(Migrate(*db, SqliteMigrations()));
  // A backup is recognized by not being in WAL mode.
  if (is_backup) return absl::OkStatus();
  DROVER_RETURN_IF_ERROR(db->RunScript("PRAGMA journal_mode = WAL"));
  // SQLite would apply the old file's WAL to the new file. The last connection
  // to close has removed the WAL, unless its checkpoint failed.
  if (access((file.native() + "-wal").c_str(), F_OK) == 0) {
    return absl::FailedPreconditionError(
        "its log cannot be folded in: another program has the store open, or "
        "the disk is full");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status EncryptSqliteFile(const std::filesystem::path& file,
                               const Keyring& keys) {
  const std::string name = Printable(file.native());
  // If `file` is a symbolic link, the link is kept and its target is replaced.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(file, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot find " + name);
  DROVER_ASSIGN_OR_RETURN(auto old, SqliteConnection::Open(target));
  DROVER_ASSIGN_OR_RETURN(const int64_t bytes, old->UsedBytes());
  DROVER_ASSIGN_OR_RETURN(const bool is_backup, IsStandalone(*old));
  // Closing checkpoints any write-ahead log (WAL) that a crash has left.
  old.reset();
  const int64_t mebibytes = bytes / static_cast<int64_t>(kMiB) + 1;
  Log(LogLevel::kInfo, "encrypting the environments in the store",
      {{"file", name}, {"mebibytes", mebibytes}, {"key_file", keys.file()}});
  const absl::Status replaced =
      StageAndInstall(target, "-migrating", [&](const std::string& staged) {
        return FillStagedFile(staged, target, bytes, is_backup, keys);
      });
  if (replaced.ok()) return SyncFolder(target.parent_path());
  return {replaced.code(),
          absl::StrCat("cannot encrypt the environments in ", name,
                       ", which takes room for a copy of about ", mebibytes,
                       " MiB beside it: ", replaced.message(),
                       "; the store is as it was")};
}

}  // namespace drover
