add_library(drover_channel INTERFACE)
add_library(drover::channel ALIAS drover_channel)
target_link_libraries(drover_channel INTERFACE drover::model)
