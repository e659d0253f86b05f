drover_library(worker SOURCES worker.cc DEPS drover::daemon)
target_include_directories(drover_worker PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
