drover_protos(feed_records ROOT ${PROJECT_SOURCE_DIR}
  PROTOS server/feeds/record.proto server/feeds/folder/folder_process.proto DEPS protobuf::libprotobuf)

drover_library(feeds
  SOURCES blocking_master_client.cc feeds.cc
          cron/cron_feed.cc cron/cron_schedule.cc
          folder/file_mover.cc folder/folder_feed.cc folder/folder_process.cc folder/folder_state.cc
          folder/own_output.cc folder/scanner.cc
  DEPS drover::feed_records drover::master drover::pool absl::flat_hash_map absl::time)
