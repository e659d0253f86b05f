// Reading values from the TOML file, with errors that name their key and line.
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

// Reads one key's value. An error without a line is about that value, and
// follows the key's name.
using Reader = std::function<absl::Status(Node)>;
using Keys = std::map<std::string, Reader>;

// An error without a line.
absl::Status Invalid(const std::string& message);
// Gives an error its line and its subject, unless it has them.
absl::Status WithLine(const toml::source_region& where, const std::string& name,
                      const absl::Status& status);

// AppliesTo kPath, a leading ~ is replaced.
absl::StatusOr<std::string> TextOf(Node node, Option::Type type);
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

Reader SwitchInto(bool& field);
Reader NamesInto(std::vector<std::string>& field, size_t most);
// A number of bytes, or text such as "10GiB".
Reader SizeInto(int64_t& field);

// Reads a table whose keys are the operator's own names.
Reader EachNamed(std::function<absl::Status(const std::string&, Node)> read);
absl::Status ReadTable(Node table, const Keys& keys);

}  // namespace drover::config
