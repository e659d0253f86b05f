drover_library(daemon
  SOURCES daemon.cc daemon_serving.cc data_dir.cc failover_controller.cc job_confinement.cc key_file.cc
          master_instance.cc port_check.cc program.cc program_start.cc protected_paths.cc restarter.cc
          rotation_watcher.cc secrets.cc socket_for_jobs.cc worker_folder.cc
  DEPS drover::config drover::feeds drover::http drover::postgres drover::rpc drover::worker_core)
target_compile_definitions(drover_daemon PRIVATE DROVER_VERSION="${PROJECT_VERSION}")

drover_program(droverd SOURCES main.cc DEPS ${DROVER_ALLOCATOR} drover::daemon)
