drover_protos(feed_records ROOT ${PROJECT_SOURCE_DIR}
  PROTOS server/feeds/record.proto server/feeds/folder/wire.proto DEPS protobuf::libprotobuf)

# A library of its own, so that the settings can parse schedules without linking the master.
drover_library(cron_schedule SOURCES cron/cron_schedule.cc DEPS drover::base)

drover_library(feeds
  SOURCES blocking_master_client.cc feeds.cc cron/cron_feed.cc
          folder/file_mover.cc folder/folder_feed.cc folder/folder_process.cc folder/folder_state.cc
          folder/own_output.cc folder/scanner.cc
  DEPS drover::cron_schedule drover::feed_records drover::master drover::pool absl::flat_hash_map)
