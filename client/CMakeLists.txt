drover_library(paths SOURCES paths.cc)
target_include_directories(drover_paths PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
