drover_test(cli_test SOURCES cli_test.cc DEPS drover::cli)
