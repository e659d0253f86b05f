drover_library(store
  SOURCES entries.cc job_reader.cc layout.cc lookups.cc pruning.cc request_filter.cc sweeper.cc
          memory/memory_store.cc
          sqlite/backup.cc sqlite/commit_mark.cc sqlite/committer.cc sqlite/connection.cc sqlite/disk_reserve.cc
          sqlite/draft.cc sqlite/encrypting.cc sqlite/network_mount.cc sqlite/opening.cc sqlite/row_checksum.cc
          sqlite/schema.cc sqlite/scrubber.cc sqlite/snapshot.cc sqlite/sqlite_store.cc sqlite/writing.cc
  DEPS drover::log drover::model absl::cleanup SQLite::SQLite3 ZLIB::ZLIB)

add_subdirectory(postgres)
