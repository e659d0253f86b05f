# The kinds of target in this project.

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
if(DROVER_TESTS)
  add_custom_target(core_tests)
endif()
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

# drover_protos(NAME [GRPC] ROOT folder PROTOS file... DEPS target...) makes drover::NAME from the
# files' messages or, with GRPC, their services. Files are named, and included, relative to ROOT.
function(drover_protos name)
  cmake_parse_arguments(ARG "GRPC" "ROOT" "PROTOS;DEPS" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  if(ARG_GRPC)
    set(suffix .grpc.pb)
    set(generate --grpc_out=${out} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  else()
    set(suffix .pb)
    set(generate --cpp_out=${out})
  endif()
  foreach(proto IN LISTS ARG_PROTOS)
    string(REGEX REPLACE "\\.proto$" ${suffix} stem ${out}/${proto})
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc -I${ARG_ROOT} -I${PROJECT_SOURCE_DIR}/proto ${generate} ${ARG_ROOT}/${proto}
      DEPENDS ${ARG_ROOT}/${proto}
      COMMENT "Generating ${name} from ${proto}")
    list(APPEND sources ${stem}.cc)
  endforeach()
  add_library(drover_${name} STATIC ${sources})
  add_library(drover::${name} ALIAS drover_${name})
  set_target_properties(drover_${name} PROPERTIES UNITY_BUILD OFF) # Their static names clash.
  target_compile_features(drover_${name} PUBLIC cxx_std_20)
  target_include_directories(drover_${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(drover_${name} PUBLIC ${ARG_DEPS})
endfunction()
