drover_test(settings_test SOURCES settings_test.cc DEPS drover::config)
