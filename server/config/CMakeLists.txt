drover_library(config
  SOURCES config_feeds.cc config_file.cc config_values.cc flags.cc gpus.cc host.cc settings.cc
  DEPS drover::connection drover::cron_schedule drover::log drover::paths drover::postgres drover::scheduler
       drover::worker_core CLI11::CLI11 tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
target_compile_definitions(drover_config PRIVATE DROVER_VERSION="${PROJECT_VERSION}")
