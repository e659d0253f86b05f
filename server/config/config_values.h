// Helpers that read values from the TOML file, with errors that name the key
// and the line.
#pragma once

#include <toml++/toml.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/config/settings.h"

namespace drover::config {

using Node = const toml::node&;

using Reader = std::function<absl::Status(Node)>;
// The keys that a table may have, with a reader for each.
using Keys = std::map<std::string, Reader>;

// Prefixes an error with the line number and `name`, unless it has a line
// already.
absl::Status WithLine(const toml::source_region& where, const std::string& name,
                      const absl::Status& status);

// Checks the value's TOML type and returns the value as text. For kPath, a
// leading ~ is expanded.
absl::StatusOr<std::string> TextOf(Node node,
                                   Option::Type type = Option::Type::kText);
// Returns text that is valid as the name of a task, queue or the like.
absl::StatusOr<std::string> NameOf(Node node);
absl::StatusOr<std::vector<std::string>> TextsOf(Node node);
absl::StatusOr<std::vector<std::string>> NamesOf(Node node);
absl::StatusOr<bool> SwitchOf(Node node);
// Accepts a whole number from 1 to `most`.
absl::StatusOr<int> CountOf(Node node, int most);
// Accepts a number of bytes, or text such as "10GiB".
absl::StatusOr<int64_t> SizeOf(Node node);
absl::StatusOr<Duration> DurationOf(Node node);
absl::StatusOr<Duration> PositiveDurationOf(Node node);

// Makes a Reader that stores the result of `parse(node, args...)` in `field`.
template <typename Field, typename Parse, typename... Args>
Reader Into(Field& field, Parse parse, const Args&... args) {
  return [=, &field](Node node) { return Assign(field, parse(node, args...)); };
}

// Makes a Reader for a table whose keys the operator chooses, such as [tasks].
// It calls `read` with each key and value.
Reader EachNamed(std::function<absl::Status(const std::string&, Node)> read);
// Reads a table with fixed keys. An unknown key is an error.
absl::Status ReadTable(Node table, const Keys& keys);

}  // namespace drover::config
