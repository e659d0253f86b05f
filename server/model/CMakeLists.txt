drover_protos(records ROOT ${PROJECT_SOURCE_DIR} PROTOS server/model/record.proto DEPS drover::messages)

drover_library(model
  SOURCES attachment.cc catalog.cc cursor.cc environment.cc history.cc keyring.cc memo.cc outcome.cc
          packed.cc pipeline.cc profile.cc schedule_request.cc spec.cc submission.cc task_template.cc text.cc
          time.cc validation.cc
  DEPS drover::base drover::records absl::btree absl::flat_hash_map absl::flat_hash_set absl::hash
       absl::statusor absl::str_format absl::strings absl::time OpenSSL::Crypto ${UNISTRING_LIBRARY})
