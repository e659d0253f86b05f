# The three kinds of target in this project.

# drover_library(NAME SOURCES file... DEPS target...) makes drover_NAME, alias drover::NAME.
function(drover_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_library(drover_${name} STATIC ${ARG_SOURCES})
  add_library(drover::${name} ALIAS drover_${name})
  target_compile_features(drover_${name} PUBLIC cxx_std_20)
  target_compile_options(drover_${name} PRIVATE ${DROVER_WARNINGS})
  target_include_directories(drover_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(drover_${name} PUBLIC ${ARG_DEPS})
endfunction()

# drover_program(NAME SOURCES file... DEPS target...) makes bin/NAME.
function(drover_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_compile_options(${name} PRIVATE ${DROVER_WARNINGS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS})
endfunction()

# drover_test(NAME [CORE] SOURCES file... DEPS target...) makes a GoogleTest program.
# CORE marks one that has threads and no gRPC: ThreadSanitizer builds and runs only those.
add_custom_target(core_tests)
function(drover_test name)
  cmake_parse_arguments(ARG "CORE" "" "SOURCES;DEPS" ${ARGN})
  drover_program(${name} SOURCES ${ARG_SOURCES} DEPS ${ARG_DEPS} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  # Optimising test bodies doubles their compile time and tests nothing more.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  if(ARG_CORE)
    set_tests_properties(${name} PROPERTIES LABELS core)
    add_dependencies(core_tests ${name})
  endif()
endfunction()
