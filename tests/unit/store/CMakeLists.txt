drover_test(store_test CORE SOURCES postgres_test.cc request_id_filter_test.cc sqlite_test.cc store_test.cc
  DEPS drover::postgres)

add_test(NAME postgres_store_test
  COMMAND python3 -B ${PROJECT_SOURCE_DIR}/tests/e2e/postgres.py $<TARGET_FILE:store_test> --gtest_filter=*ostgres*)
set_tests_properties(postgres_store_test PROPERTIES TIMEOUT 600 LABELS core)
