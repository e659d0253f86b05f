drover_test(scheduler_test
  SOURCES lifecycle_test.cc placement_test.cc
  DEPS drover::scheduler drover::store)
