# What was written against a release must still compile.
file(GLOB programs CONFIGURE_DEPENDS */program.cc)
add_library(released_programs OBJECT ${programs})
target_compile_options(released_programs PRIVATE ${DROVER_WARNINGS} -O0)
target_link_libraries(released_programs PRIVATE drover::client drover::pool drover::worker)
