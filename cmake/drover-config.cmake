# find_package(Drover [COMPONENTS pool client worker])
#
# Without COMPONENTS it gives all that is installed. With `pool` alone it looks for nothing but threads.

include(CMakeFindDependencyMacro)

find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/drover-pool.cmake")

if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/drover-grpc.cmake"
   AND NOT "${${CMAKE_FIND_PACKAGE_NAME}_FIND_COMPONENTS}" STREQUAL "pool")
  # From version 22 only Protobuf's own package knows what it links. Debian 12's has none.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_dependency(Protobuf MODULE)
  endif()
  find_dependency(gRPC CONFIG)
  find_dependency(absl CONFIG)
  find_dependency(OpenSSL)
  find_dependency(SQLite3)
  find_dependency(PostgreSQL)
  find_dependency(spdlog CONFIG)
  include("${CMAKE_CURRENT_LIST_DIR}/drover-grpc.cmake")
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
