drover_library(model
  SOURCES task_template.cc text.cc time.cc
  DEPS drover::messages absl::btree absl::flat_hash_map absl::flat_hash_set absl::statusor
       absl::str_format absl::strings absl::time ${UNISTRING_LIBRARY})
