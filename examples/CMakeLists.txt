drover_program(poller SOURCES poller/poller.cc DEPS drover::pool)

# It ends only if every healthy target goes on being polled; no time is asserted.
add_test(NAME poller_example COMMAND poller 3)
set_tests_properties(poller_example PROPERTIES TIMEOUT 300)

drover_program(file_size SOURCES pool/file_size.cc DEPS drover::pool)
drover_program(hello SOURCES client/hello.cc DEPS drover::client)
drover_program(checksum SOURCES worker/checksum.cc DEPS drover::worker)
drover_program(embedded SOURCES worker/embedded.cc DEPS drover::client drover::worker)
