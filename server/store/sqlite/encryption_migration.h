// The migration of a SQLite store that has jobs' environments in the clear.
#pragma once

#include <cstddef>
#include <filesystem>

#include "absl/status/status.h"
#include "server/model/keyring.h"

namespace drover {

// The schema version of such a store.
inline constexpr size_t kSqliteUnencryptedVersion = 1;

// Replaces the file, which must be intact and which nobody may have open, with
// one that has the newest schema, the same rows and those environments
// encrypted. It writes a new file because the bytes of removed rows can be
// anywhere in the old one: in free pages, and in the unused parts of the rest.
//
// It takes room for the rows beside the file, and little memory. After an error
// or a crash the store is either as it was or wholly migrated. A backup is
// still known for one afterwards.
absl::Status EncryptSqliteFile(const std::filesystem::path& file,
                               const Keyring& keys);

}  // namespace drover
