drover_library(process
  SOURCES
    execution.cc helper.cc helper_main.cc launcher.cc procfs.cc progress_line.cc protocol.cc
    spawner.cc tree.cc zygote_keeper.cc zygote_main.cc
  DEPS absl::status absl::statusor absl::strings Threads::Threads)
