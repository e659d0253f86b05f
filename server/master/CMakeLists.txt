drover_library(master
  SOURCES master.cc
          calls/backup_calls.cc calls/control_calls.cc calls/event_summaries.cc calls/output_calls.cc
          calls/output_merger.cc calls/read_calls.cc calls/schedule_calls.cc calls/wait_calls.cc calls/watch_calls.cc
          calls/worker_calls.cc
          core/assignment_sender.cc core/attachments.cc core/commit_bus.cc core/committer.cc core/compiled_filter.cc
          core/disk_space_guard.cc core/executor.cc core/filter_matcher.cc core/input_queue.cc
          core/nested_waits.cc core/retention.cc core/scheduler_loop.cc core/store_health.cc core/stuck_log.cc
          core/worker_channels.cc core/worker_requests.cc
  DEPS drover::channel drover::log drover::scheduler drover::store absl::btree absl::inlined_vector
       Threads::Threads)
