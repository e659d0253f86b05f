drover_library(worker_core
  SOURCES attempt.cc builtin_handlers.cc caseload.cc catalog.cc client_input.cc departure.cc dispatcher.cc
          examiner.cc lookahead.cc mailbox.cc master_link.cc output_queries.cc output_spool.cc result.cc
          shares.cc spool_file.cc stuck_rule.cc worker.cc
  DEPS drover::channel drover::pool drover::process drover::log absl::cleanup)
target_include_directories(drover_worker_core
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
