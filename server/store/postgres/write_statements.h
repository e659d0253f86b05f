// Converts the rows of one write into PostgreSQL statements.
#pragma once

#include <vector>

#include "server/store/postgres/connection.h"
#include "server/store/store.h"

namespace drover::postgres {

// Returns one transaction that writes `rows`. Most tables get only one or two
// statements, however many rows there are. The transaction fails with ABORTED
// unless the rows' epoch is current. `horizon` is the horizon before the write.
std::vector<Statement> WriteStatements(const Rows& rows, ChangeId horizon);

}  // namespace drover::postgres
