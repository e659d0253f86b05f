drover_library(process
  SOURCES
    # Running: the server's side, then the zygote's and the helpers'.
    execution.cc helper.cc launcher.cc lease.cc leftovers.cc zygote_keeper.cc
    helper_main.cc progress_line.cc protocol.cc spawner.cc zygote_main.cc
    # Sampling and diagnosis.
    activity.cc diagnosis.cc file_locks.cc inspector.cc meter.cc mounts.cc peers.cc
    procfs.cc socket_diag.cc system_call.cc tree.cc
  DEPS absl::status absl::statusor absl::strings Threads::Threads)
# The kernel's tcp.h and the C library's cannot share a file.
set_source_files_properties(socket_diag.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
