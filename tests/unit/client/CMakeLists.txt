drover_test(cli_test SOURCES cli_test.cc json_writer_test.cc views_test.cc DEPS drover::cli)

drover_test(client_test SOURCES batch_test.cc client_test.cc DEPS drover::client)
target_compile_definitions(client_test PRIVATE DROVERD_PATH="$<TARGET_FILE:droverd>")
add_dependencies(client_test droverd)
