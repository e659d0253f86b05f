// Migrates a SQLite store that holds jobs' environment variables unencrypted.
#pragma once

#include <cstddef>
#include <filesystem>

#include "absl/status/status.h"
#include "server/model/keyring.h"

namespace drover {

// The schema version of a store that needs this migration.
inline constexpr size_t kSqliteUnencryptedVersion = 1;

// Replaces the file with one that has the newest schema and the same rows, with
// the environments encrypted. The file must be intact, and nobody may have it
// open. A new file is needed because the bytes of removed rows can remain
// anywhere in the old one, both in free pages and in unused parts of the
// others.
//
// It needs disk space for a copy of the rows, but little memory. After an error
// or a crash, the store is either unchanged or fully migrated. A backup can
// still be recognized as a backup afterwards.
absl::Status EncryptSqliteFile(const std::filesystem::path& file,
                               const Keyring& keys);

}  // namespace drover
