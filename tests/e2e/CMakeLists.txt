# Each file is one test, run against this build's programs.

# Debian's gRPC and pytest are for its own Python, which need not be the first in PATH.
set(DROVER_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python that has pytest and grpcio")

set(environment
  DROVER_BUILD_DIR=set:${PROJECT_BINARY_DIR}
  PATH=path_list_append:${PROJECT_SOURCE_DIR}/build/tools/usr/bin) # Where ./dev puts its tools.

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE "^test_(.*)\\.py$" "e2e_\\1" name ${file})
  add_test(NAME ${name}
    COMMAND ${DROVER_PYTHON} -B -m pytest -p no:cacheprovider -ra --tb=short ${file}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    LABELS e2e TIMEOUT 900 ENVIRONMENT_MODIFICATION "${environment}")
  # These are about names and the files that come with the programs, so a sanitizer has nothing to add.
  if(name MATCHES "^e2e_(alerts|chart|install|manual|released_names)$")
    set_property(TEST ${name} APPEND PROPERTY LABELS packaging)
  endif()
  # These are where threads and lifetimes meet, so .ci/run repeats them under ASan. `./dev sanitize` adds the rest.
  if(NOT name MATCHES "^e2e_(access|crashes|health|lifetimes|server|worker_protocol)$")
    set_property(TEST ${name} APPEND PROPERTY LABELS slow-sanitized)
  endif()
endforeach()

# A new build tree knows no times. These are the longest, and one that began last would end alone.
set_tests_properties(e2e_folders e2e_lifetimes e2e_output PROPERTIES COST 200)
