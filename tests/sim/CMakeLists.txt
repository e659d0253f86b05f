# A library, so that it is optimised, as tests are not.
drover_library(simulation
  SOURCES auditor.cc fake_worker.cc network.cc pipeline_rules.cc referee.cc referee_overview.cc
    referee_placement.cc referee_workers.cc simulation.cc
  DEPS drover::channel drover::scheduler drover::store)
drover_test(sim_test SOURCES simulation_test.cc DEPS drover::simulation)
