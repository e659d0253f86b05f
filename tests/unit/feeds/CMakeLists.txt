drover_test(feeds_test SOURCES cron_test.cc folder_test.cc DEPS drover::feeds)
