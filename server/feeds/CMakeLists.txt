drover_protos(feed_records ROOT ${PROJECT_SOURCE_DIR}
  PROTOS server/feeds/record.proto server/feeds/scout.proto DEPS protobuf::libprotobuf)

drover_library(feeds
  SOURCES cron_feed.cc cron_schedule.cc desk.cc disposal.cc feeds.cc folder_feed.cc ledger.cc
          own_output.cc scanner.cc scout.cc
  DEPS drover::feed_records drover::master drover::pool absl::flat_hash_map absl::time)
