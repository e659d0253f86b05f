drover_library(process
  SOURCES execution.cc protocol.cc
          diagnose/diagnosis.cc diagnose/file_locks.cc diagnose/inspector.cc diagnose/mounts.cc diagnose/owners.cc
          diagnose/peers.cc diagnose/procfs.cc diagnose/socket_diag.cc diagnose/system_call.cc diagnose/tree.cc
          launch/helper.cc launch/helper_main.cc launch/launcher.cc launch/lease.cc launch/leftovers.cc
          launch/progress_line.cc launch/spawner.cc launch/zygote_keeper.cc launch/zygote_main.cc
          progress/activity.cc progress/meter.cc progress/traffic.cc
          stacks/stack_taker.cc
  DEPS absl::cleanup absl::status absl::statusor absl::strings Threads::Threads)
# The kernel's tcp.h and the C library's cannot share a file.
set_source_files_properties(diagnose/socket_diag.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
