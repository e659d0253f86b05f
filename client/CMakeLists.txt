# The default paths are a library of their own because the server uses them too.
drover_library(paths SOURCES paths.cc DEPS drover::base)
target_include_directories(drover_paths PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

drover_library(client
  SOURCES attachment.cc client.cc client_waits.cc default_address.cc parts.cc session.cc transport.cc work_manager.cc
  DEPS drover::connection drover::paths drover::stubs absl::btree absl::cleanup absl::flat_hash_map
       absl::int128 absl::statusor absl::str_format absl::strings)

add_subdirectory(base)
add_subdirectory(connection)
add_subdirectory(cli)
