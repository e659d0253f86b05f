drover_protos(health ROOT ${CMAKE_CURRENT_SOURCE_DIR} PROTOS grpc/health/v1/health.proto
              DEPS protobuf::libprotobuf)
drover_protos(health_stub GRPC ROOT ${CMAKE_CURRENT_SOURCE_DIR} PROTOS grpc/health/v1/health.proto
              DEPS drover::health gRPC::grpc++)

drover_library(rpc
  SOURCES access.cc call_router.cc dialer.cc forwarder.cc library_log.cc listener.cc relay.cc rpc_server.cc
          socket_connections.cc socket_peer.cc tls.cc work_manager_service.cc worker_channel_service.cc
  DEPS drover::connection drover::health_stub drover::master drover::pool drover::process drover::stubs
       gRPC::grpc++_reflection OpenSSL::Crypto)
if(TARGET absl::log_initialize)
  target_link_libraries(drover_rpc PUBLIC absl::log_globals absl::log_initialize absl::log_sink_registry)
endif()
