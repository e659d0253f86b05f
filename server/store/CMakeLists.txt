drover_library(store
  SOURCES entries.cc job_reader.cc layout.cc memory_store.cc sqlite_connection.cc sqlite_schema.cc sqlite_store.cc
  DEPS drover::model absl::cleanup SQLite::SQLite3)
