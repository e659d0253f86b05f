drover_library(base
  SOURCES command_syntax.cc command_template.cc home.cc local_zone.cc quantities.cc script_guard.cc script_scanner.cc
          text.cc time.cc word_scanner.cc
  DEPS absl::cleanup absl::statusor absl::str_format absl::strings absl::time protobuf::libprotobuf
       ${UNISTRING_LIBRARY})
