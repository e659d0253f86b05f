drover_library(metrics
  SOURCES exposition.cc metrics_server.cc
  DEPS drover::model prometheus-cpp::core ${MICROHTTPD_LIBRARY})
