#include "client/cli/job_json.h"

#include <algorithm>

#include "client/cli/values.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "google/protobuf/util/time_util.h"

namespace drover::cli {
namespace {

namespace pb = google::protobuf;

absl::Status FromJson(const std::string& text, pb::Message& message) {
  pb::util::JsonParseOptions options;
  options.case_insensitive_enum_parsing = true;
  const auto status = pb::util::JsonStringToMessage(text, &message, options);
  if (status.ok()) return absl::OkStatus();
  // Further lines only point at the place.
  const std::string reason(status.message());
  return absl::InvalidArgumentError(reason.substr(0, reason.find('\n')));
}

bool HasNullInList(const pb::Value& value) {
  return std::ranges::any_of(value.list_value().values(),
                             [](const pb::Value& item) {
                               return item.has_null_value() ||
                                      HasNullInList(item);
                             }) ||
         std::ranges::any_of(
             value.struct_value().fields(),
             [](const auto& field) { return HasNullInList(field.second); });
}

bool IsDuration(const std::string& key) {
  const pb::Descriptor& spec = *v1::JobSpec::descriptor();
  const pb::FieldDescriptor* field = spec.FindFieldByName(key);
  if (field == nullptr) field = spec.FindFieldByCamelcaseName(key);
  return field != nullptr &&
         field->message_type() == pb::Duration::descriptor();
}

}  // namespace

absl::StatusOr<v1::JobSpec> JobFromJson(const std::string& text) {
  pb::Value tree;
  if (absl::Status read = FromJson(text, tree); !read.ok()) return read;
  if (!tree.has_struct_value())
    return absl::InvalidArgumentError("it is not an object");
  if (HasNullInList(tree))
    return absl::InvalidArgumentError("a list has a null in it");
  bool rewritten = false;
  for (auto& [key, value] : *tree.mutable_struct_value()->mutable_fields()) {
    if (!value.has_string_value() || !IsDuration(key)) continue;
    const auto duration = ParseDuration(key, value.string_value());
    if (!duration.ok()) return duration.status();
    value.set_string_value(pb::util::TimeUtil::ToString(
        pb::util::TimeUtil::NanosecondsToDuration(duration->count())));
    rewritten = true;
  }
  std::string standard;
  if (rewritten && !pb::util::MessageToJsonString(tree, &standard).ok())
    return absl::InvalidArgumentError("a number is out of range");
  v1::JobSpec job;
  if (absl::Status read = FromJson(rewritten ? standard : text, job);
      !read.ok())
    return read;
  return job;
}

}  // namespace drover::cli
