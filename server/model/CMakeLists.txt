drover_protos(records ROOT ${PROJECT_SOURCE_DIR} PROTOS server/model/record.proto DEPS drover::messages)

drover_library(model
  SOURCES attachment.cc catalog.cc cursor.cc dependency_outcome.cc environment.cc history.cc job_class.cc job_kind.cc program_name.cc
          keyring.cc packed.cc dependency_validation.cc saved_state.cc schedule_request.cc size.cc spec.cc submission.cc
          task_template.cc validation.cc
  DEPS drover::base drover::records absl::btree absl::flat_hash_map absl::flat_hash_set absl::hash
       OpenSSL::Crypto)
