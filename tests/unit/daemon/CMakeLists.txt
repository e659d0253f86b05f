drover_test(daemon_test SOURCES daemon_test.cc gpus_test.cc settings_test.cc DEPS drover::daemon)
