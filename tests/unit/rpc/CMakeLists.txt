drover_test(rpc_test
  SOURCES access_test.cc budget_test.cc callers_test.cc listener_test.cc relay_test.cc server_test.cc
          takeover_output_test.cc worker_channel_test.cc
  DEPS drover::rpc)
