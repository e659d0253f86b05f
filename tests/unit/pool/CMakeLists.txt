drover_test(pool_test CORE SOURCES pool_test.cc start_now_test.cc watcher_test.cc DEPS drover::pool)
