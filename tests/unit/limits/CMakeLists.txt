drover_test(limits_test SOURCES master_limits_test.cc scheduler_limits_test.cc DEPS drover::master)
