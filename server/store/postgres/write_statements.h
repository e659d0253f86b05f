// From a store's rows to PostgreSQL's statements.
#pragma once

#include <vector>

#include "server/store/postgres/connection.h"
#include "server/store/store.h"

namespace drover::postgres {

// One transaction, with a statement or two for each table however many rows
// there are. It fails with ABORTED unless the rows' epoch is the current one.
// `horizon` is the stored one.
std::vector<Statement> WriteStatements(const Rows& rows, ChangeId horizon);

}  // namespace drover::postgres
