# The public API, as two targets so that the core never sees gRPC.

set(messages diagnosis job resource work_manager worker worker_channel)
set(services work_manager worker_channel)
list(TRANSFORM messages REPLACE ".+" "drover/v1/\\0.proto")
list(TRANSFORM services REPLACE ".+" "drover/v1/\\0.proto")

drover_protos(messages ROOT ${CMAKE_CURRENT_SOURCE_DIR} PROTOS ${messages} DEPS protobuf::libprotobuf)
drover_protos(stubs GRPC ROOT ${CMAKE_CURRENT_SOURCE_DIR} PROTOS ${services}
              DEPS drover::messages gRPC::grpc++)
