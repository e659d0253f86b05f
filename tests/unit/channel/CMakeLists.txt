# Too small for a program of its own.
target_sources(model_test PRIVATE protocol_test.cc)
target_link_libraries(model_test PRIVATE drover::channel)
