drover_library(scheduler
  SOURCES admission.cc attempts.cc backstop.cc dependencies.cc encryption.cc fleet.cc hindsight.cc job_table.cc
          overview.cc pipelines.cc placement.cc ready_queues.cc resources.cc router.cc scheduler.cc suspension.cc
  DEPS drover::model)
