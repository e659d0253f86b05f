#include "server/config/config_values.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/base/status_macros.h"
#include "server/model/validation.h"

namespace drover::config {

// INVALID_ARGUMENT marks an error with no line yet, and FAILED_PRECONDITION one
// that has its line.
absl::Status WithLine(const toml::source_region& where, const std::string& name,
                      const absl::Status& status) {
  if (!absl::IsInvalidArgument(status)) return status;
  return absl::FailedPreconditionError(absl::StrCat(
      where.begin.line, ": ", name, name.empty() ? "" : " ", status.message()));
}

absl::StatusOr<std::string> TextOf(Node node, Option::Type type) {
  switch (type) {
    case Option::Type::kInteger:
      if (node.is_integer()) return absl::StrCat(node.as_integer()->get());
      return Invalid("must be a whole number, without quotes");
    case Option::Type::kSwitch:
      if (node.is_boolean()) return node.as_boolean()->get() ? "true" : "false";
      return Invalid("must be true or false, without quotes");
    case Option::Type::kDuration:
    case Option::Type::kQuantity:
      if (node.is_integer()) return absl::StrCat(node.as_integer()->get());
      if (node.is_floating_point())
        return absl::StrFormat("%.9f", node.as_floating_point()->get());
      if (node.is_string()) return node.as_string()->get();
      return Invalid(
          type == Option::Type::kQuantity
              ? R"(must be a number, or one with its unit in quotes, such as "2G")"
              : R"(must be a duration in quotes, such as "30s")");
    default:
      if (!node.is_string()) return Invalid("must be text in quotes");
      if (node.as_string()->get().find('\0') != std::string::npos)
        return Invalid("has a NUL character");
      if (type == Option::Type::kPath)
        return ParsePath(node.as_string()->get());
      return node.as_string()->get();
  }
}

absl::StatusOr<std::string> NameOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(std::string name, TextOf(node));
  DROVER_RETURN_IF_ERROR(ValidateName("has a name that", name));
  return name;
}

static absl::StatusOr<std::vector<std::string>> ListOf(Node node,
                                                       bool are_names) {
  if (!node.is_array()) return Invalid(R"(must be a list, such as ["a", "b"])");
  std::vector<std::string> list;
  for (Node item : *node.as_array()) {
    if (!item.is_string()) return Invalid("must have only text in quotes");
    DROVER_ASSIGN_OR_RETURN(list.emplace_back(),
                            are_names ? NameOf(item) : TextOf(item));
  }
  return list;
}

absl::StatusOr<std::vector<std::string>> TextsOf(Node node) {
  return ListOf(node, /*are_names=*/false);
}

absl::StatusOr<std::vector<std::string>> NamesOf(Node node) {
  return ListOf(node, /*are_names=*/true);
}

absl::StatusOr<bool> SwitchOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(auto text, TextOf(node, Option::Type::kSwitch));
  return text == "true";
}

absl::StatusOr<int> CountOf(Node node, int most) {
  DROVER_ASSIGN_OR_RETURN(auto text, TextOf(node, Option::Type::kInteger));
  return ParseCount(text, 1, most);
}

absl::StatusOr<int64_t> SizeOf(Node node) {
  return ParseSize(node.is_integer() ? absl::StrCat(node.as_integer()->get())
                                     : node.value_or(std::string()));
}

absl::StatusOr<Duration> DurationOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(auto text, TextOf(node, Option::Type::kDuration));
  return ParseDuration(text);
}

absl::StatusOr<Duration> PositiveDurationOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(const Duration duration, DurationOf(node));
  if (duration > Duration(0)) return duration;
  return Invalid("must be more than 0");
}

Reader EachNamed(std::function<absl::Status(const std::string&, Node)> read) {
  return [read = std::move(read)](Node node) {
    if (!node.is_table()) return Invalid("must be a table");
    for (const auto& [key, value] : *node.as_table()) {
      const std::string name(key.str());
      DROVER_RETURN_IF_ERROR(
          WithLine(key.source(), "", ValidateName("this name", name)));
      DROVER_RETURN_IF_ERROR(WithLine(key.source(), name, read(name, value)));
    }
    return absl::OkStatus();
  };
}

absl::Status ReadTable(Node table, const Keys& keys) {
  return EachNamed([&](const std::string& key, Node value) {
    if (keys.contains(key)) return keys.at(key)(value);
    const auto append_key = [](std::string* out, const auto& entry) {
      *out += entry.first;
    };
    return Invalid("is an unknown key; those known here are " +
                   absl::StrJoin(keys, ", ", append_key));
  })(table);
}

}  // namespace drover::config
