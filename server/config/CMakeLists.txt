drover_library(config
  SOURCES config_feeds.cc config_file.cc config_values.cc flags.cc host.cc listen_address.cc settings.cc
  DEPS drover::feeds drover::paths drover::postgres drover::rpc drover::worker_core CLI11::CLI11
       tomlplusplus::tomlplusplus)
target_compile_definitions(drover_config PRIVATE DROVER_VERSION="${PROJECT_VERSION}")
