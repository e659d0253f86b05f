# The `drover` program. The folders depend one way: commands/ uses input/, and both use output/.

drover_library(cli
  SOURCES commands/attached_map.cc commands/backup.cc commands/bench.cc commands/commands.cc
          commands/connect.cc commands/control.cc commands/held_back_jobs.cc commands/inspect.cc
          commands/interrupt.cc commands/job_monitor.cc
          commands/map.cc commands/owned_jobs.cc commands/restart.cc commands/run.cc commands/stuck_jobs.cc
          commands/submit.cc commands/submit_context.cc commands/top.cc commands/unknown_names.cc commands/wait.cc
          input/shell_context.cc input/item_template.cc input/job_json.cc input/job_spec.cc input/json_tree.cc input/lines.cc
          input/map_input.cc input/map_jobs.cc input/run_input.cc input/shared_input.cc input/standard_input.cc
          input/streamed_input.cc input/values.cc
          output/atomic_file.cc output/console.cc output/describe.cc output/job_counts.cc output/json_writer.cc
          output/map_output.cc output/output_printer.cc output/process_view.cc output/repeats.cc
          output/resumed_output.cc output/size_view.cc output/text.cc output/top_view.cc output/why_view.cc
  DEPS drover::client absl::time ${UNISTRING_LIBRARY})
target_include_directories(drover_cli SYSTEM PRIVATE ${XXHASH_HEADERS})

drover_program(drover SOURCES command_line.cc main.cc DEPS ${DROVER_ALLOCATOR} drover::cli CLI11::CLI11)
target_compile_definitions(drover PRIVATE DROVER_VERSION="${PROJECT_VERSION}")
