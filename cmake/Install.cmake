# What `cmake --install` installs, in two components: `programs` and `development`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/drover)
set(data_dir ${CMAKE_INSTALL_DATADIR}/drover)
add_custom_target(drover_installables)

# drover_export(PART) installs drover::PART as drover-PART.cmake, with each library of ours that it links
# and that no earlier part has. A library's public headers are those in the include/ folder beside it.
function(drover_export part)
  set(names ${part})
  while(names)
    list(POP_FRONT names name)
    get_target_property(exported drover_${name} EXPORT_NAME)
    if(exported)
      continue()
    endif()
    set_target_properties(drover_${name} PROPERTIES EXPORT_NAME ${name})
    add_dependencies(drover_installables drover_${name})
    install(TARGETS drover_${name} EXPORT drover-${part}
      ARCHIVE COMPONENT development INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    get_target_property(folder drover_${name} SOURCE_DIR)
    if(IS_DIRECTORY ${folder}/include)
      install(DIRECTORY ${folder}/include/ TYPE INCLUDE COMPONENT development)
    endif()
    get_target_property(linked drover_${name} INTERFACE_LINK_LIBRARIES)
    string(REGEX MATCHALL "drover::[a-z_]+" ours "${linked}")
    list(TRANSFORM ours REPLACE "^drover::" "")
    list(APPEND names ${ours})
  endwhile()
  install(EXPORT drover-${part} NAMESPACE drover:: DESTINATION ${package_dir} COMPONENT development)
endfunction()

drover_export(pool)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/drover-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES cmake/drover-config.cmake ${PROJECT_BINARY_DIR}/drover-config-version.cmake
  DESTINATION ${package_dir} COMPONENT development)
if(DROVER_POOL_ONLY)
  return()
endif()

drover_export(client)
drover_export(worker)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/drover TYPE INCLUDE COMPONENT development
  FILES_MATCHING PATTERN *.h)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/libdrover-dev RENAME copyright
  COMPONENT development)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
add_dependencies(drover_installables droverd drover)
# So that they still find libraries outside the system's folders.
set_target_properties(droverd drover PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS droverd drover)
install(DIRECTORY proto/drover DESTINATION ${data_dir}/proto)
install(DIRECTORY helm/drover/monitoring DESTINATION ${data_dir})
install(FILES packaging/drover.toml packaging/worker.toml DESTINATION ${data_dir})
install(DIRECTORY packaging/systemd/ DESTINATION lib/systemd)
foreach(program drover droverd)
  install(FILES packaging/completion.bash
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
endforeach()
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/drover)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/drover RENAME copyright)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Packages.cmake)
endif()
