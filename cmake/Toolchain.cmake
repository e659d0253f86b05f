# How everything is compiled and linked.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# GCC 12 reports impossible overlaps inside std::string at -O2 (GCC bug 105329), hence -Wno-restrict.
set(DROVER_WARNINGS -Wall -Wextra -Wshadow=local -Wnon-virtual-dtor -Wimplicit-fallthrough
    -Wno-missing-field-initializers -Wno-restrict)
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(REMOVE_ITEM DROVER_WARNINGS -Wshadow=local -Wno-restrict)
endif()
# With CMAKE_UNITY_BUILD, as ./dev sets it, a target is compiled as one file. Most of the time goes on
# the libraries' headers, so that is three times as fast.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND DROVER_WARNINGS -Wno-subobject-linkage)
endif()
if(DROVER_WERROR)
  list(APPEND DROVER_WARNINGS -Werror)
endif()

if(DROVER_SANITIZE)
  add_compile_options(-fsanitize=${DROVER_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${DROVER_SANITIZE})
  # Under this macro Protobuf's headers lay a map out differently from its installed library.
  add_compile_options(-U__SANITIZE_THREAD__)
  # Without the macro, libstdc++ must be told to keep shared_ptr to atomics that the sanitizer follows.
  if(DROVER_SANITIZE STREQUAL thread)
    add_compile_definitions(_GLIBCXX_TSAN=1)
  endif()
endif()
