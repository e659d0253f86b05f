cmake_minimum_required(VERSION 3.25)
project(Drover VERSION 0.1.0 LANGUAGES C CXX)

option(DROVER_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(DROVER_WERROR "Treat compiler warnings as errors" OFF)
set(DROVER_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)

if(DROVER_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
