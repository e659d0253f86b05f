#include "server/daemon/copy_command.h"

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/daemon/data_dir.h"
#include "server/daemon/failover_controller.h"
#include "server/daemon/key_file.h"
#include "server/store/postgres/copy_from_sqlite.h"

namespace drover {

absl::StatusOr<std::string> CopyStore(const FixedSettings& settings) {
  if (settings.store != StoreKind::kPostgres)
    return absl::InvalidArgumentError("copy needs --store postgresql://...");
  DROVER_ASSIGN_OR_RETURN(const auto folder,
                          DataDir::Acquire(settings.data_dir));
  DROVER_RETURN_IF_ERROR(folder->CheckNotCopied());
  DROVER_ASSIGN_OR_RETURN(const auto key_file,
                          KeyFile::Open(settings, *folder));
  const Keyring keys = key_file->keys();
  DROVER_ASSIGN_OR_RETURN(
      const int64_t rows,
      postgres::CopyFromSqlite(folder->database(), PostgresTargetOf(settings),
                               keys));
  DROVER_RETURN_IF_ERROR(folder->MarkCopied());
  return absl::StrCat(
      "copied ", rows, " rows\n",
      "jobs' environments are encrypted: give every replica a copy of ",
      keys.file(), " as its --encryption-key-file, or those jobs will wait\n");
}

}  // namespace drover
