drover_test(master_test CORE
  SOURCES cost_test.cc lifetime_test.cc master_test.cc output_order_test.cc stuck_log_test.cc
  DEPS drover::master drover::worker_core)
