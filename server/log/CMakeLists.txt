drover_library(log SOURCES log.cc DEPS drover::base spdlog::spdlog)
