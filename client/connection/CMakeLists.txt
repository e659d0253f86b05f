drover_library(connection
  SOURCES address.cc connection.cc resolver.cc secret_files.cc
  DEPS drover::base gRPC::grpc++ OpenSSL::SSL absl::statusor absl::str_format absl::strings absl::synchronization)
target_include_directories(drover_connection
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
