drover_library(scheduler
  SOURCES attempts.cc fleet.cc job_table.cc overview.cc placement.cc ready_queues.cc resources.cc
          router.cc scheduler.cc
  DEPS drover::model)
