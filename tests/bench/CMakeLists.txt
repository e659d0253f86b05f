# Built with the tests so that they keep compiling; ./dev bench runs them.
drover_program(bench_peers SOURCES peers.cc DEPS Threads::Threads)
drover_program(bench_pools SOURCES pools.cc DEPS drover::pool)
set_target_properties(bench_peers bench_pools PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
