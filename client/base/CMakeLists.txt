# Code that clients and the server share. It may use Protobuf and the API's messages, but not gRPC.
drover_library(base
  SOURCES command_syntax.cc command_template.cc hang_cause.cc home.cc host_port.cc local_zone.cc quantities.cc
          script_guard.cc script_scanner.cc text.cc time.cc word_scanner.cc
  DEPS drover::messages absl::statusor absl::str_format absl::strings absl::time ${UNISTRING_LIBRARY})
