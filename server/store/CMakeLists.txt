# The Store interface, the row layout that all stores share, and the memory and SQLite stores.
drover_library(store
  SOURCES entry_table.cc job_reader.cc commit_to_rows.cc finished_jobs.cc pruner.cc request_id_filter.cc removal_planner.cc
          repeated_output.cc
          memory/memory_store.cc
          sqlite/backup.cc sqlite/commit_mark.cc sqlite/connection.cc sqlite/disk_reserve.cc
          sqlite/encryption_migration.cc sqlite/file_system.cc sqlite/open_for_writing.cc
          sqlite/schema.cc sqlite/scrubber.cc sqlite/snapshot.cc sqlite/sqlite_store.cc sqlite/staged_database.cc
          sqlite/write_rows.cc sqlite/writer.cc
  DEPS drover::log drover::model absl::cleanup SQLite::SQLite3 ZLIB::ZLIB)

add_subdirectory(postgres)
