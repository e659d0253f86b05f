drover_test(store_test CORE SOURCES store_test.cc DEPS drover::store)
