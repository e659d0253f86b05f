// Gives each test a schema of its own in the PostgreSQL server that the
// variable DROVER_TEST_POSTGRES names.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "server/store/postgres/connection.h"

namespace drover::postgres {

inline constexpr char kNoServer[] =
    "DROVER_TEST_POSTGRES names no server; the test postgres_store_test starts "
    "one";

inline QueryResult Query(const Target& target, const std::string& sql) {
  return Connection::Open(target)
      .value()
      ->Run({{sql}}, std::chrono::minutes(1))
      .value();
}

// Creates an empty schema, or returns nothing if there is no server.
inline std::optional<Target> NewSchema() {
  static int count = 0;
  const char* uri = std::getenv("DROVER_TEST_POSTGRES");
  if (uri == nullptr) return std::nullopt;
  const std::string name = "test" + std::to_string(++count);
  Query({uri}, "CREATE SCHEMA " + name);
  return Target{uri + ("?options=-csearch_path%3D" + name)};
}

}  // namespace drover::postgres
