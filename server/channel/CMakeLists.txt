drover_library(channel SOURCES protocol.cc DEPS drover::model)
