drover_test(model_test SOURCES environment_test.cc job_kind_test.cc model_test.cc DEPS drover::model)
