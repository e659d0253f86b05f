drover_test(model_test SOURCES environment_test.cc model_test.cc DEPS drover::model)
