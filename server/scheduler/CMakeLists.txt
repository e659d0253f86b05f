drover_library(scheduler
  SOURCES admission.cc attempts.cc backstop.cc dependencies.cc encryption.cc job_table.cc overview.cc pipelines.cc
          placement.cc ready_queues.cc recent_outcomes.cc resources.cc router.cc scheduler.cc suspension.cc
          worker_table.cc
  DEPS drover::model)
