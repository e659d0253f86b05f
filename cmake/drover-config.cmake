# find_package(Drover [COMPONENTS pool client worker])
#
# This looks only for the libraries that the listed components need. With no components, it loads all that are
# installed. The client and the worker also link libunistring, and the worker libdw and libelf, by the paths at
# which Drover's build found them.

include(CMakeFindDependencyMacro)

set(_drover_wanted ${${CMAKE_FIND_PACKAGE_NAME}_FIND_COMPONENTS})
if(NOT EXISTS "${CMAKE_CURRENT_LIST_DIR}/drover-worker.cmake")
  set(_drover_wanted pool)
elseif(NOT _drover_wanted)
  set(_drover_wanted worker)
endif()

find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/drover-pool.cmake")

if("client" IN_LIST _drover_wanted OR "worker" IN_LIST _drover_wanted)
  # From version 22, only Protobuf's own CMake package lists what it links. Debian 12 ships no such package.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_dependency(Protobuf MODULE)
  endif()
  find_dependency(gRPC 1.51 CONFIG)
  find_dependency(absl CONFIG)
  find_dependency(OpenSSL)
  include("${CMAKE_CURRENT_LIST_DIR}/drover-client.cmake")
endif()

if("worker" IN_LIST _drover_wanted)
  find_dependency(SQLite3)
  find_dependency(ZLIB)
  find_dependency(PostgreSQL)
  find_dependency(spdlog CONFIG)
  find_dependency(CLI11 CONFIG)
  find_dependency(tomlplusplus CONFIG)
  find_dependency(prometheus-cpp CONFIG)
  include("${CMAKE_CURRENT_LIST_DIR}/drover-worker.cmake")
endif()

foreach(_drover_part IN LISTS ${CMAKE_FIND_PACKAGE_NAME}_FIND_COMPONENTS)
  if(TARGET drover::${_drover_part})
    set(${CMAKE_FIND_PACKAGE_NAME}_${_drover_part}_FOUND TRUE)
  elseif(${CMAKE_FIND_PACKAGE_NAME}_FIND_REQUIRED_${_drover_part})
    set(${CMAKE_FIND_PACKAGE_NAME}_FOUND FALSE)
    set(${CMAKE_FIND_PACKAGE_NAME}_NOT_FOUND_MESSAGE "This installation has no drover::${_drover_part}.")
  endif()
endforeach()
unset(_drover_part)
unset(_drover_wanted)
