drover_test(worker_test CORE
  SOURCES command_test.cc handler_test.cc rules_test.cc slot_shares_test.cc
  DEPS drover::worker_core)
