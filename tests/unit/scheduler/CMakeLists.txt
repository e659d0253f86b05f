drover_test(scheduler_test
  SOURCES containment_test.cc encryption_test.cc estimates_test.cc fallback_watchdog_test.cc lending_test.cc
          lifecycle_test.cc pipeline_test.cc placement_test.cc queue_test.cc retention_test.cc size_test.cc
  DEPS drover::scheduler drover::store)
