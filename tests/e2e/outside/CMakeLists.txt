# A project of someone else's that uses Drover: from a git URL if DROVER_URL is set, else as installed.

cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES C CXX)

set(PARTS pool client worker CACHE STRING "The libraries to use")

if(DROVER_URL)
  if(PARTS STREQUAL pool)
    set(DROVER_POOL_ONLY ON)
  endif()
  include(FetchContent)
  FetchContent_Declare(drover GIT_REPOSITORY ${DROVER_URL} GIT_TAG main)
  FetchContent_MakeAvailable(drover)
else()
  find_package(Drover 0.1 REQUIRED COMPONENTS ${PARTS})
endif()

foreach(part IN LISTS PARTS)
  add_executable(use_${part} use_${part}.cc)
  target_link_libraries(use_${part} PRIVATE drover::${part})
endforeach()
