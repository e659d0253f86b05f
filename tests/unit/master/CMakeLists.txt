drover_test(master_test CORE SOURCES master_test.cc output_order_test.cc DEPS drover::master drover::worker_core)
