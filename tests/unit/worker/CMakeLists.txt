drover_test(worker_test CORE
  SOURCES command_test.cc handler_test.cc memory_test.cc places_test.cc recordings_test.cc rules_test.cc sizes_test.cc
          slot_shares_test.cc
  DEPS drover::worker_core)
target_compile_definitions(worker_test PRIVATE DROVER_RECORDINGS="${CMAKE_CURRENT_SOURCE_DIR}/recordings")
drover_program(recorder SOURCES recorder.cc DEPS drover::process)
set_target_properties(recorder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
