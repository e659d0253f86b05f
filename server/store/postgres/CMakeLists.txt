drover_library(postgres
  SOURCES connection.cc connection_pool.cc copy.cc election.cc encrypting.cc postgres_store.cc schema.cc writing.cc
  DEPS drover::log drover::store PostgreSQL::PostgreSQL)
