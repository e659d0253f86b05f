#include "server/store/postgres/encryption_migration.h"

#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/substitute.h"
#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/model/environment.h"

namespace drover::postgres {
namespace {

absl::Status EncryptColumn(Connection& connection, const char* table,
                           const char* column,
                           decltype(&EncryptStoredSpec) encrypt,
                           const Keyring& keys) {
  constexpr std::chrono::minutes kTimeLimit{10};
  // This bounds the memory, as a row is at most a little over 1 MiB.
  constexpr int64_t kRowsAtOnce = 128;
  const std::string select = absl::Substitute(
      "SELECT first_job, $1 FROM $0 WHERE first_job > $$1"
      " ORDER BY first_job LIMIT $$2",
      table, column);
  const std::string update = absl::Substitute(
      "UPDATE $0 SET $1 = $$2 WHERE first_job = $$1", table, column);
  int64_t after = 0;
  int64_t growth = 0;
  while (true) {
    DROVER_ASSIGN_OR_RETURN(
        const QueryResult rows,
        connection.Run({{select, {after, kRowsAtOnce}}}, kTimeLimit));
    if (rows.size() == 0) break;
    std::vector<Statement> updates;
    for (int row = 0; row < rows.size(); ++row) {
      after = rows.Integer(row, 0);
      const std::string plain = rows.Bytes(row, 1);
      DROVER_ASSIGN_OR_RETURN(const std::string encrypted,
                              encrypt(keys, plain));
      if (encrypted == plain) continue;
      growth += std::ssize(encrypted) - std::ssize(plain);
      updates.push_back({update, {after, encrypted}});
    }
    DROVER_RETURN_IF_ERROR(connection.Run(updates, kTimeLimit).status());
  }
  return connection
      .Run({{"UPDATE drover_head SET bytes = bytes + $1", {growth}}},
           kTimeLimit)
      .status();
}

}  // namespace

absl::Status EncryptEnvironments(Connection& connection, const Keyring& keys) {
  Log(LogLevel::kInfo, "encrypting the environments in the store",
      {{"key_file", keys.file()}});
  DROVER_RETURN_IF_ERROR(EncryptColumn(connection, "drover_specs", "specs",
                                       EncryptStoredSpecs, keys));
  return EncryptColumn(connection, "drover_defaults", "spec", EncryptStoredSpec,
                       keys);
}

}  // namespace drover::postgres
