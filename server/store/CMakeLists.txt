drover_library(store
  SOURCES commit_mark.cc disk_reserve.cc entries.cc job_reader.cc layout.cc lookups.cc memory_store.cc
          network_mount.cc pruning.cc request_filter.cc row_checksum.cc sqlite_backup.cc sqlite_committer.cc
          sqlite_connection.cc sqlite_draft.cc sqlite_encrypting.cc sqlite_opening.cc sqlite_schema.cc
          sqlite_scrubber.cc sqlite_snapshot.cc sqlite_store.cc sqlite_writing.cc sweeper.cc
  DEPS drover::log drover::model absl::cleanup SQLite::SQLite3 ZLIB::ZLIB)

add_subdirectory(postgres)
