drover_library(pool
  SOURCES core.cc pool.cc start_now.cc task.cc task_queue.cc watcher.cc
  DEPS Threads::Threads)
target_include_directories(drover_pool PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
