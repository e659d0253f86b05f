drover_library(process
  SOURCES execution.cc protocol.cc protocol_version.cc
          confine/account.cc confine/apply_rights.cc confine/file_plan.cc confine/files.cc confine/landlock.cc
          confine/mark.cc confine/mount_namespace.cc confine/scratch_folder.cc
          diagnose/command_line.cc diagnose/culprit.cc diagnose/descriptor_waits.cc diagnose/diagnosis.cc
          diagnose/file_locks.cc diagnose/file_waits.cc diagnose/inspection_context.cc diagnose/inspector.cc
          diagnose/mounts.cc diagnose/owners.cc diagnose/peers.cc diagnose/procfs.cc diagnose/shell_loop.cc
          diagnose/socket_diag.cc diagnose/summary.cc diagnose/system_call.cc diagnose/thread_inspection.cc
          diagnose/tree.cc diagnose/wait_graph.cc
          launch/attempt_files.cc launch/command_run.cc launch/command_streams.cc launch/helper.cc launch/helper_main.cc
          launch/helper_process.cc launch/launcher.cc launch/lease.cc launch/leftovers.cc launch/progress_line.cc
          launch/rights_check.cc launch/server_link.cc launch/shared_state.cc launch/spawn_error.cc
          launch/spawn_request.cc launch/spawner.cc launch/spool_reader.cc launch/spool_writer.cc launch/takeover.cc
          launch/tree_supervisor.cc launch/zygote_keeper.cc launch/zygote_main.cc
          memory/cgroups.cc memory/container.cc memory/peak.cc memory/resident.cc memory/tree_memory.cc
          progress/awaited_work.cc progress/counters.cc progress/descriptors.cc progress/gpu.cc progress/meter.cc
          progress/output_novelty.cc progress/progress_rule.cc progress/sampler.cc progress/thread_tracker.cc
          progress/thread_wait.cc progress/traffic.cc
          stacks/java_attach.cc stacks/java_stacks.cc stacks/memory_map.cc stacks/native_stacks.cc
          stacks/python_stacks.cc stacks/stack_taker.cc stacks/symbols.cc stacks/thread_ids.cc stacks/tool.cc
          stacks/unwinder.cc stacks/unwinder_main.cc
  DEPS absl::cleanup absl::flat_hash_map absl::status absl::statusor absl::strings Threads::Threads ${CMAKE_DL_LIBS}
       ${DW_LIBRARY} ${ELF_LIBRARY})
# The kernel's tcp.h and the C library's cannot share a file.
set_source_files_properties(diagnose/socket_diag.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# A test links a program with another version.
set_source_files_properties(protocol_version.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
