drover_protos(worker_records ROOT ${PROJECT_SOURCE_DIR}
  PROTOS server/worker/kept_attempt.proto DEPS protobuf::libprotobuf)

drover_library(worker_core
  SOURCES allotment.cc attempt.cc attempt_command.cc attempt_takeover.cc attempt_watching.cc builtin_handlers.cc
          client_input.cc diagnosis_message.cc diagnosis_runner.cc job_rights.cc lookahead.cc mailbox.cc
          master_connection.cc master_session.cc master_session_reports.cc master_session_sharing.cc
          master_session_takeover.cc memory_control.cc memory_guard.cc memory_watch.cc output_queries.cc output_spool.cc
          places.cc result.cc session_drain.cc slot_shares.cc stuck_rule.cc task_registry.cc worker.cc worker_status.cc
  DEPS drover::worker_records drover::channel drover::pool drover::process drover::log absl::cleanup)
target_compile_definitions(drover_worker_core PRIVATE DROVER_VERSION="${PROJECT_VERSION}")
target_include_directories(drover_worker_core
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
