# A library, so that it is optimised, as tests are not.
drover_library(simulation
  SOURCES fake_worker.cc network.cc outage.cc pipeline_rules.cc rule_checker.cc rule_checker_containment.cc
          rule_checker_placement.cc rule_checker_queries.cc rule_checker_sizes.cc rule_checker_workers.cc
          simulation.cc store_checker.cc
  DEPS drover::channel drover::scheduler drover::store)
drover_test(sim_test SOURCES outage_test.cc simulation_test.cc DEPS drover::simulation)
