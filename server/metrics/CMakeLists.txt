drover_library(metrics
  SOURCES exposition.cc
  DEPS drover::model prometheus-cpp::core)
