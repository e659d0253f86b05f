drover_library(dialer SOURCES dialer.cc DEPS drover::channel drover::connection drover::stubs)
