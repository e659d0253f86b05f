// Helpers that read values from the TOML file, with errors that name the key
// and the line.
#pragma once

#include <toml++/toml.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "client/base/status_macros.h"
#include "server/config/settings.h"

namespace drover::config {

using Node = const toml::node&;

// Reads the value of one key. Each ...Into function below makes a Reader that
// stores the value in `field`.
using Reader = std::function<absl::Status(Node)>;
// The keys that a table may have, with a reader for each.
using Keys = std::map<std::string, Reader>;

// Makes an error with no line number yet. Write `message` to follow the name of
// the key: "must be ...".
absl::Status Invalid(const std::string& message);
// Prefixes an error with the line number and `name`, unless it has a line
// already.
absl::Status WithLine(const toml::source_region& where, const std::string& name,
                      const absl::Status& status);

// Checks the value's TOML type and returns the value as text. For kPath, a
// leading ~ is expanded.
absl::StatusOr<std::string> TextOf(Node node, Option::Type type);
// Returns text that is valid as the name of a task, queue or the like.
absl::StatusOr<std::string> NameOf(Node node);
absl::StatusOr<std::vector<std::string>> ListOf(Node node, bool are_names);

template <typename Field>
Reader DurationInto(Field& field) {
  return [&field](Node node) -> absl::Status {
    DROVER_ASSIGN_OR_RETURN(const std::string text,
                            TextOf(node, Option::Type::kDuration));
    DROVER_ASSIGN_OR_RETURN(field, ParseDuration(text));
    return absl::OkStatus();
  };
}

template <typename Field>
Reader CountInto(Field& field, int least, int most) {
  return [&field, least, most](Node node) -> absl::Status {
    DROVER_ASSIGN_OR_RETURN(const std::string text,
                            TextOf(node, Option::Type::kInteger));
    DROVER_ASSIGN_OR_RETURN(field, ParseCount(text, least, most));
    return absl::OkStatus();
  };
}

Reader PositiveDurationInto(Duration& field);
Reader SwitchInto(bool& field);
Reader NamesInto(std::vector<std::string>& field, size_t most);
// Accepts a number of bytes, or text such as "10GiB".
Reader SizeInto(int64_t& field);

// Makes a Reader for a table whose keys the operator chooses, such as [tasks].
// It calls `read` with each key and value.
Reader EachNamed(std::function<absl::Status(const std::string&, Node)> read);
// Reads a table with fixed keys. An unknown key is an error.
absl::Status ReadTable(Node table, const Keys& keys);

}  // namespace drover::config
