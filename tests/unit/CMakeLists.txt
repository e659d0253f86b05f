add_subdirectory(pool)
add_subdirectory(process)
add_subdirectory(worker)
add_subdirectory(client)
