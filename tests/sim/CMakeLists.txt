drover_test(sim_test
  SOURCES fake_worker.cc pipeline_rules.cc referee.cc simulation.cc simulation_test.cc
  DEPS drover::channel drover::scheduler drover::store)
