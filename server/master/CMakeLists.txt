drover_library(master
  SOURCES attachments.cc backups.cc chronicle.cc courier.cc disk_gate.cc engine.cc event_summaries.cc
          executor.cc feed.cc filter_matcher.cc inquiries.cc inspections.cc intake.cc janitor.cc master.cc
          orders.cc output.cc output_merger.cc reads.cc recovery.cc store_health.cc switchboard.cc topic.cc
          waits.cc watch.cc
  DEPS drover::channel drover::log drover::scheduler drover::store absl::btree absl::inlined_vector
       Threads::Threads)
