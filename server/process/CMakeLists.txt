drover_library(process
  SOURCES execution.cc protocol.cc
          diagnose/diagnosis.cc diagnose/file_locks.cc diagnose/inspector.cc diagnose/mounts.cc diagnose/owners.cc
          diagnose/peers.cc diagnose/procfs.cc diagnose/socket_diag.cc diagnose/system_call.cc diagnose/tree.cc
          launch/helper.cc launch/helper_main.cc launch/launcher.cc launch/lease.cc launch/leftovers.cc
          launch/progress_line.cc launch/spawner.cc launch/zygote_keeper.cc launch/zygote_main.cc
          progress/awaited_work.cc progress/counters.cc progress/descriptors.cc progress/gpu.cc progress/meter.cc
          progress/output_novelty.cc progress/progress_rule.cc progress/sampler.cc progress/thread_tracker.cc
          progress/thread_wait.cc progress/traffic.cc
          stacks/stack_taker.cc
  DEPS absl::cleanup absl::flat_hash_map absl::status absl::statusor absl::strings Threads::Threads ${CMAKE_DL_LIBS})
# The kernel's tcp.h and the C library's cannot share a file.
set_source_files_properties(diagnose/socket_diag.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
