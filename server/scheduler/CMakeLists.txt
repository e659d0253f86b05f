drover_library(scheduler
  SOURCES admission.cc attempts.cc deadlocks.cc dependencies.cc eligibility.cc estimates.cc explain.cc
          fallback_watchdog.cc holds.cc job_control.cc job_table.cc lending.cc membership.cc pauses.cc placement.cc
          ready_queues.cc recent_outcomes.cc removal_filter.cc resources.cc resources_automatic.cc resources_queries.cc
          room.cc router.cc run_times.cc scheduler.cc worker_table.cc
  DEPS drover::model)
