// Macros that return an error status to the caller.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Evaluates an absl::Status, and returns it if it is an error.
#define DROVER_RETURN_IF_ERROR(expression)                    \
  do {                                                        \
    if (absl::Status status_ = (expression); !status_.ok()) { \
      return status_;                                         \
    }                                                         \
  } while (false)

#define DROVER_PASTE_(a, b) a##b
#define DROVER_PASTE(a, b) DROVER_PASTE_(a, b)

// Evaluates an absl::StatusOr, and returns its error or assigns its value to
// `target`. It expands to several statements, so it needs braces under an `if`.
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define DROVER_ASSIGN_OR_RETURN(target, ...)        \
  auto DROVER_PASTE(or_, __LINE__) = (__VA_ARGS__); \
  if (!DROVER_PASTE(or_, __LINE__).ok())            \
    return DROVER_PASTE(or_, __LINE__).status();    \
  target = *std::move(DROVER_PASTE(or_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
