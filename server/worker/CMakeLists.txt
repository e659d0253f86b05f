drover_library(worker
  SOURCES attempt.cc builtin_handlers.cc caseload.cc catalog.cc dispatcher.cc examiner.cc
          lookahead.cc mailbox.cc master_link.cc output_buffer.cc result.cc stuck_rule.cc worker.cc
  DEPS drover::channel drover::pool drover::process drover::log)
