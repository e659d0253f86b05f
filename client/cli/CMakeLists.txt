drover_library(cli
  SOURCES attached.cc backup.cc bench.cc caller.cc commands.cc connect.cc console.cc control.cc cutoff.cc
          describe.cc fleet.cc inspect.cc interrupt.cc item_template.cc job_json.cc job_spec.cc json_tree.cc
          json_writer.cc lines.cc map.cc map_input.cc map_output.cc resumed_output.cc run.cc run_input.cc
          shared_input.cc standard_input.cc streamed_input.cc submission.cc tally.cc text.cc top.cc top_view.cc
          unknown_names.cc values.cc wait.cc whole_file.cc
  DEPS drover::client absl::time ${UNISTRING_LIBRARY})
target_include_directories(drover_cli SYSTEM PRIVATE ${XXHASH_HEADERS})

drover_program(drover SOURCES main.cc DEPS ${DROVER_ALLOCATOR} drover::cli CLI11::CLI11)
target_compile_definitions(drover PRIVATE DROVER_VERSION="${PROJECT_VERSION}")
