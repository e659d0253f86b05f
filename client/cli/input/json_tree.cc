#include "client/cli/input/json_tree.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/base/status_macros.h"
#include "client/cli/output/text.h"
#include "google/protobuf/util/json_util.h"

namespace drover::cli {
namespace {

// Rejects escapes that JSON does not have. Protobuf would silently drop the
// backslash, and would read the \v of a Windows path as a control character.
absl::Status CheckEscapes(const std::string& line) {
  for (size_t at = line.find('\\'); at != line.npos;
       at = line.find('\\', at + 2)) {
    constexpr size_t kLongestEscape = sizeof("uXXXX") - 1;
    const std::string next = line.substr(at + 1, kLongestEscape);
    const bool is_code_point =
        next.size() == kLongestEscape && next[0] == 'u' &&
        std::all_of(next.begin() + 1, next.end(), absl::ascii_isxdigit);
    if (is_code_point || next.find_first_of("\"\\/bfnrt") == 0) continue;
    const bool is_printable = !next.empty() && absl::ascii_isgraph(next[0]);
    return absl::InvalidArgumentError(
        absl::StrCat("\\", is_printable ? next.substr(0, 1) : "", " in column ",
                     Width(Printable(line.substr(0, at))) + 1,
                     " is not an escape in JSON; write \\\\ for a backslash"));
  }
  return absl::OkStatus();
}

// Rewords a syntax error from Protobuf. The first line of `message` is the
// reason, and the second is the text around the mistake.
std::string DescribeSyntaxError(const std::string& message) {
  constexpr auto kCauses = std::to_array<std::pair<const char*, const char*>>({
      {"Closing quote", "a closing quote is missing"},
      {"end of string", "it ends too soon; a whole job must be on one line"},
      {"before end of input", "there is more after the job; give one a line"},
      {"Expected , or }", "a comma or a } is missing"},
      {"Expected , or ]", "a comma or a ] is missing"},
      {"Expected :", "a colon is missing"},
      {"Expected an object key", "a field's name in quotes is missing"},
      {"Unexpected token", "a value is missing, or lacks its straight quotes"},
      {"Expected a value", "a value is missing, or lacks its straight quotes"},
      {"number", "a number is malformed"},
      {"surrogate", "a \\u escape is half of a character"},
      {"code point", "a \\u escape is not a character"},
      {"too deep", "it is nested too deeply"},
  });
  const std::vector<std::string> lines = absl::StrSplit(message, '\n');
  const std::vector<std::string> quoted = absl::StrSplit(lines[0], '\'');
  if (absl::StrContains(lines[0], "Repeated map key") && quoted.size() > 1) {
    return absl::StrCat("\"", quoted[1], "\" is given twice");
  }
  const auto cause = std::ranges::find_if(kCauses, [&](const auto& each) {
    return absl::StrContains(lines[0], each.first);
  });
  const bool has_excerpt = lines.size() > 1 && !lines[1].empty();
  return absl::StrCat("not valid JSON",
                      has_excerpt ? " near `" + lines[1] + "`" : "", ": ",
                      cause == kCauses.end() ? lines[0] : cause->second);
}

}  // namespace

absl::StatusOr<google::protobuf::Struct> ParseJsonObject(
    const std::string& line) {
  if (!IsUtf8(line)) {
    return absl::InvalidArgumentError(
        "not UTF-8; put such bytes in a raw_ field, as base64");
  }
  if (!absl::StartsWith(absl::StripLeadingAsciiWhitespace(line), "{")) {
    return absl::InvalidArgumentError(
        "not a JSON object; give one job a line, with no array around them and "
        "no comments");
  }
  DROVER_RETURN_IF_ERROR(CheckEscapes(line));
  google::protobuf::Value tree;
  const auto status = google::protobuf::util::JsonStringToMessage(line, &tree);
  if (status.ok()) return std::move(*tree.mutable_struct_value());
  return absl::InvalidArgumentError(
      DescribeSyntaxError(std::string(status.message())));
}

}  // namespace drover::cli
