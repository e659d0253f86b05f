# `cpack` makes a Debian package of each component.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Drover authors" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "job scheduler for work that can hang")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME drover)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION
  "The server droverd and its command line, drover. They run jobs on a watched
pool, and say which job is stuck and why.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS "init-system-helpers, passwd, tzdata")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/packaging/debian/)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libdrover-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION
  "Headers, static libraries and the CMake package for drover::pool,
drover::client and drover::worker.")
# The pool needs none of these.
file(STRINGS ${PROJECT_SOURCE_DIR}/packaging/debian/build-packages libraries REGEX "^(lib|pro).*(-dev|-grpc)$")
list(JOIN libraries ", " CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS)

include(CPack)
