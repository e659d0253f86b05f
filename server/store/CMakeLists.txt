drover_library(store
  SOURCES entries.cc job_reader.cc layout.cc lookups.cc memory_store.cc pruning.cc sqlite_connection.cc
          sqlite_schema.cc sqlite_store.cc sweeper.cc
  DEPS drover::model absl::cleanup SQLite::SQLite3)

add_subdirectory(postgres)
