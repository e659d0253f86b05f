# The PostgreSQL store, and the election of a leader among the replicas that share it.
drover_library(postgres
  SOURCES connection.cc connection_pool.cc copy_from_sqlite.cc election.cc encryption_migration.cc
          postgres_store.cc schema.cc write_statements.cc
  DEPS drover::log drover::store PostgreSQL::PostgreSQL)
