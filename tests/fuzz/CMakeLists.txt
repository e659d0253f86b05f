# The same targets make two programs: `fuzzer`, with libFuzzer, for `./dev fuzz`; and otherwise a test
# that replays corpus/.

set(sources fake_kernel.cc kernel_targets.cc record_targets.cc targets.cc template_targets.cc value_targets.cc)
set(parsers drover::model drover::process)
# These calls go to fake_kernel.cc.
set(wrapped LINKER:--wrap=open,--wrap=readlink,--wrap=recv,--wrap=send,--wrap=socket)

if(DROVER_SANITIZE MATCHES fuzzer)
  # These are compiled alone, as their libraries would bring gRPC and minutes of compiling.
  set(loose
    client/cli/input/shell_context.cc client/cli/input/item_template.cc client/cli/input/job_json.cc
    client/cli/input/job_spec.cc client/cli/input/json_tree.cc client/cli/input/lines.cc client/cli/input/values.cc
    client/cli/output/text.cc client/connection/address.cc server/config/host.cc server/feeds/cron/cron_schedule.cc)
  list(TRANSFORM loose PREPEND ${PROJECT_SOURCE_DIR}/)
  drover_library(loose_parsers SOURCES ${loose} DEPS ${parsers})
  target_include_directories(drover_loose_parsers
    PUBLIC ${PROJECT_SOURCE_DIR}/client/include ${PROJECT_SOURCE_DIR}/client/connection/include)
  drover_program(fuzzer SOURCES fuzzer.cc ${sources} DEPS drover::loose_parsers)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer ${wrapped})
  foreach(generated drover_messages drover_records)
    target_compile_options(${generated} PRIVATE -O0 -fno-sanitize=fuzzer-no-link,undefined)
  endforeach()
else()
  drover_test(corpus_test SOURCES corpus_test.cc ${sources} DEPS ${parsers} drover::cli drover::config)
  target_link_options(corpus_test PRIVATE ${wrapped})
  target_compile_definitions(corpus_test PRIVATE DROVER_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")
endif()
