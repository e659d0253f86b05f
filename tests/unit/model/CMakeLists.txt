drover_test(model_test SOURCES model_test.cc DEPS drover::model)
