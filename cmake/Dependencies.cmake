# `./dev setup` installs these on Debian.

find_package(Threads REQUIRED)
if(DROVER_POOL_ONLY)
  return()
endif()

# From version 22 only Protobuf's own package knows what it links. Debian 12's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
# gRPC looks for c-ares in two ways, and would report the miss of the first.
set(c-ares_FIND_QUIETLY ON)
find_package(gRPC 1.51 CONFIG REQUIRED) # The oldest that is tested. 1.48 lacks a header that we need.
find_package(absl CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PostgreSQL 14 REQUIRED) # libpq has had pipelines since then.
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_library(DW_LIBRARY dw REQUIRED) # From elfutils 0.188 or later, for native stacks.
find_library(ELF_LIBRARY elf REQUIRED)
find_library(MICROHTTPD_LIBRARY microhttpd REQUIRED)
find_library(UNISTRING_LIBRARY unistring REQUIRED)
find_path(XXHASH_HEADERS xxhash.h REQUIRED)

# For the two programs, whose threads free what others have allocated. It saves a third of the server's CPU.
find_library(JEMALLOC_LIBRARY jemalloc)
if(JEMALLOC_LIBRARY AND NOT DROVER_SANITIZE)
  set(DROVER_ALLOCATOR ${JEMALLOC_LIBRARY})
endif()

if(DROVER_TESTS)
  find_package(GTest CONFIG REQUIRED)
endif()
