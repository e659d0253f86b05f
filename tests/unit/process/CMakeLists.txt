# The fixtures stand for other people's programs: a sanitizer would change how they hang.
foreach(name job mount)
  drover_program(fixture_${name}
    SOURCES ${PROJECT_SOURCE_DIR}/tests/fixtures/${name}.cc DEPS Threads::Threads)
  target_compile_options(fixture_${name} PRIVATE -fno-sanitize=all)
  target_link_options(fixture_${name} PRIVATE -fno-sanitize=all)
endforeach()
target_compile_options(fixture_job PRIVATE -g) # For the source lines in its stacks.
add_library(fixture_nvml SHARED ${PROJECT_SOURCE_DIR}/tests/fixtures/nvml.cc)
set_target_properties(fixture_nvml
  PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
drover_program(launcher_host SOURCES launcher_host.cc DEPS drover::process)
drover_program(keeping_host SOURCES keeping_host.cc DEPS drover::process)
drover_program(keeping_host_later SOURCES keeping_host.cc DEPS drover::process)
target_compile_definitions(keeping_host_later PRIVATE LATER_VERSION=1000)
set_target_properties(fixture_job fixture_mount launcher_host keeping_host keeping_host_later
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

drover_test(process_test CORE
  SOURCES chain_test.cc diagnosis_fixture.cc diagnosis_test.cc hang_test.cc launcher_test.cc parsing_test.cc
          process_fixture.cc progress_rule_test.cc spool_test.cc stacks_test.cc takeover_test.cc
  DEPS drover::process)
add_dependencies(process_test fixture_job fixture_mount launcher_host keeping_host keeping_host_later)
