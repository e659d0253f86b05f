drover_library(http SOURCES metrics_server.cc DEPS drover::metrics ${MICROHTTPD_LIBRARY})
