drover_library(log SOURCES log.cc DEPS drover::model spdlog::spdlog)
