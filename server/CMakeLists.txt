add_subdirectory(pool)
add_subdirectory(process)
add_subdirectory(model)
add_subdirectory(log)
add_subdirectory(scheduler)
add_subdirectory(store)
add_subdirectory(channel)
add_subdirectory(worker)
add_subdirectory(dialer)
add_subdirectory(master)
add_subdirectory(feeds)
add_subdirectory(rpc)
add_subdirectory(metrics)

drover_library(daemon
  SOURCES address.cc config_feeds.cc config_file.cc config_values.cc daemon.cc data_dir.cc flags.cc
          host.cc key_file.cc port_check.cc reign.cc replica.cc secrets.cc settings.cc
  DEPS drover::dialer drover::feeds drover::metrics drover::paths drover::postgres drover::rpc
       drover::worker_core CLI11::CLI11 tomlplusplus::tomlplusplus)
target_compile_definitions(drover_daemon PRIVATE DROVER_VERSION="${PROJECT_VERSION}")

add_subdirectory(sdk)
drover_program(droverd SOURCES main.cc DEPS ${DROVER_ALLOCATOR} drover::worker)
