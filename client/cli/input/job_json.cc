#include "client/cli/input/job_json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/base/local_zone.h"
#include "client/base/status_macros.h"
#include "client/base/time.h"
#include "client/cli/input/json_tree.h"
#include "client/cli/input/values.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

absl::Status FieldError(const std::string& path, const std::string& message) {
  return absl::InvalidArgumentError(path + " " + message);
}

std::string Excerpt(const std::string& text) {
  constexpr size_t kColumns = 40;
  return "\"" + Clip(Printable(text), kColumns) + "\"";
}

std::string AsText(const pb::Value& value) {
  if (value.has_bool_value()) return value.bool_value() ? "true" : "false";
  if (!value.has_number_value()) return value.string_value();
  const double number = value.number_value();
  return number == std::trunc(number) ? absl::StrFormat("%.0f", number)
                                      : absl::StrFormat("%.9f", number);
}

// Accepts the standard and the URL-safe alphabet, with any amount of padding.
std::optional<std::string> DecodeBase64(const std::string& text) {
  const std::string digits =
      absl::StrReplaceAll(text.substr(0, text.find_last_not_of('=') + 1),
                          {{"+", "-"}, {"/", "_"}, {"\n", ""}, {"\r", ""}});
  std::string bytes;
  if (absl::WebSafeBase64Unescape(digits, &bytes) &&
      absl::WebSafeBase64Escape(bytes) == digits) {
    return bytes;
  }
  return std::nullopt;
}

// Guesses whether a string that is valid base64, such as "test", was meant as a
// plain word or number. Real base64 nearly always ends in padding, decodes to
// text, or mixes upper and lower case after its first letter.
bool LooksLikeText(const std::string& base64, const std::string& bytes) {
  const auto is_control = [](char c) {
    return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c);
  };
  if (base64.ends_with('=') ||
      (IsUtf8(bytes) && std::ranges::none_of(bytes, is_control))) {
    return false;
  }
  if (std::ranges::none_of(base64, absl::ascii_islower)) {
    // Binary numbers are full of 0x00 and 0xff, which encode to "A" and "/".
    return !base64.starts_with('A') && !base64.starts_with('/') &&
           !absl::StrContains(base64, "AA");
  }
  return std::none_of(base64.begin() + 1, base64.end(), absl::ascii_isupper);
}

const Field* FindField(const pb::Descriptor& type, const std::string& name) {
  const Field* field = type.FindFieldByName(name);
  return field != nullptr ? field : type.FindFieldByCamelcaseName(name);
}

// Returns the error for an unknown field. It says so if the field belongs one
// level down, as "argv" belongs inside "command".
absl::Status UnknownField(const pb::Descriptor& type, const std::string& path,
                          const std::string& name) {
  std::vector<std::string> known;
  for (int i = 0; i < type.field_count(); ++i) {
    const Field& field = *type.field(i);
    known.emplace_back(field.name());
    if (field.real_containing_oneof() != nullptr &&
        field.message_type() != nullptr &&
        FindField(*field.message_type(), name) != nullptr) {
      return FieldError(path, "belongs inside \"" + known.back() + "\"");
    }
  }
  return FieldError(path, "is an unknown field; those known here are " +
                              absl::StrJoin(known, ", "));
}

// Fills in a message from parsed JSON. In every method, `path` is the name of
// the value in error messages, such as "command.argv[1]".
class MessageFiller {
 public:
  absl::Status Fill(const pb::Struct& object, const std::string& prefix,
                    pb::Message& message) {
    std::set<const Field*> seen;
    for (const auto& [name, value] : object.fields()) {
      const std::string path = prefix + name;
      const Field* field = FindField(*message.GetDescriptor(), name);
      if (field == nullptr) {
        return UnknownField(*message.GetDescriptor(), path, name);
      }
      if (!seen.insert(field).second) return FieldError(path, "is given twice");
      if (value.has_null_value()) continue;
      if (const auto* choice = field->real_containing_oneof();
          choice != nullptr &&
          message.GetReflection()->HasOneof(message, choice)) {
        return absl::InvalidArgumentError(
            absl::StrCat("give ", choice->field(0)->name(), " or ",
                         choice->field(1)->name(), ", not both"));
      }
      DROVER_RETURN_IF_ERROR(
          field->is_map()        ? FillMap(value, path, field, message)
          : field->is_repeated() ? FillList(value, path, field, message)
                                 : Store(value, path, field, message));
    }
    return absl::OkStatus();
  }

  // Set only if the job has a `stdin` or a `payload` in base64. It holds an
  // error if that value looks like plain text.
  std::optional<absl::Status> base64_check;

 private:
  absl::Status FillMap(const pb::Value& value, const std::string& path,
                       const Field* field, pb::Message& message) {
    if (!value.has_struct_value()) {
      return FieldError(path, R"(must be an object, such as {"a": "b"})");
    }
    const pb::Descriptor& type = *field->message_type();
    for (const auto& [key, item] : value.struct_value().fields()) {
      pb::Message& entry =
          *message.GetReflection()->AddMessage(&message, field);
      entry.GetReflection()->SetString(&entry, type.map_key(), key);
      DROVER_RETURN_IF_ERROR(
          Store(item, absl::StrCat(path, ".", key), type.map_value(), entry));
    }
    return absl::OkStatus();
  }

  absl::Status FillList(const pb::Value& value, const std::string& path,
                        const Field* field, pb::Message& message) {
    if (!value.has_list_value()) {
      // A single value counts as a list of one, unless it looks like several
      // words.
      if (!absl::StrContains(value.string_value(), ' ')) {
        return Store(value, path, field, message);
      }
      return FieldError(path, R"(must be a list, such as ["a", "b"])");
    }
    absl::Status status;
    int index = 0;
    for (const pb::Value& item : value.list_value().values()) {
      status.Update(
          Store(item, absl::StrCat(path, "[", index++, "]"), field, message));
    }
    return status;
  }

  // Sets a singular field, or adds to a repeated one.
  absl::Status Store(const pb::Value& value, const std::string& path,
                     const Field* field, pb::Message& message) {
    using R = pb::Reflection;
    const R& reflection = *message.GetReflection();
    const auto store = [&](auto parsed, auto set, auto add) {
      if (!parsed.ok()) return parsed.status();
      (reflection.*(field->is_repeated() ? add : set))(&message, field,
                                                       *std::move(parsed));
      return absl::OkStatus();
    };
    if (value.has_null_value()) return FieldError(path, "is null");
    switch (field->cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return ReadMessage(value, path,
                           field->is_repeated()
                               ? *reflection.AddMessage(&message, field)
                               : *reflection.MutableMessage(&message, field));
      case Field::CPPTYPE_STRING: {
        DROVER_ASSIGN_OR_RETURN(std::string text,
                                ReadString(value, path, *field));
        if (field->is_repeated()) {
          reflection.AddString(&message, field, std::move(text));
        } else {
          reflection.SetString(&message, field, std::move(text));
        }
        return absl::OkStatus();
      }
      case Field::CPPTYPE_INT32:
        return store(ReadInteger<int32_t>(value, path), &R::SetInt32,
                     &R::AddInt32);
      case Field::CPPTYPE_INT64:
        return store(ReadInteger<int64_t>(value, path), &R::SetInt64,
                     &R::AddInt64);
      case Field::CPPTYPE_UINT32:
        return store(ReadInteger<uint32_t>(value, path), &R::SetUInt32,
                     &R::AddUInt32);
      case Field::CPPTYPE_UINT64:
        return store(ReadInteger<uint64_t>(value, path), &R::SetUInt64,
                     &R::AddUInt64);
      case Field::CPPTYPE_DOUBLE:
        // `cpus` is the only such field of a JobSpec.
        return store(ParseCpus(path, AsText(value)), &R::SetDouble,
                     &R::AddDouble);
      case Field::CPPTYPE_BOOL:
        return store(ReadBool(value, path), &R::SetBool, &R::AddBool);
      case Field::CPPTYPE_ENUM:
        return store(ReadEnum(value, path, *field->enum_type()), &R::SetEnum,
                     &R::AddEnum);
      default:
        return FieldError(path, "cannot be given in a file");
    }
  }

  absl::Status ReadMessage(const pb::Value& value, const std::string& path,
                           pb::Message& message) {
    if (value.has_struct_value()) {
      return Fill(value.struct_value(), path + ".", message);
    }
    if (message.GetDescriptor() == pb::Duration::descriptor()) {
      DROVER_ASSIGN_OR_RETURN(const auto duration,
                              ParseDuration(path, AsText(value)));
      message.CopyFrom(ToProto(duration));
      return absl::OkStatus();
    }
    if (message.GetDescriptor() == pb::Timestamp::descriptor()) {
      DROVER_ASSIGN_OR_RETURN(const auto time,
                              ParseTime(path, AsText(value), LocalZone()));
      message.CopyFrom(ToProto(FromMicros(absl::ToUnixMicros(time))));
      return absl::OkStatus();
    }
    if (path == "command") {
      return FieldError(path,
                        R"(must be an object, such as {"argv": ["ls", "-l"]})");
    }
    return FieldError(
        path, path == "task" ? R"(must be an object, such as {"name": "noop"})"
                             : "must be an object");
  }

  absl::StatusOr<std::string> ReadString(const pb::Value& value,
                                         const std::string& path,
                                         const Field& field) {
    if (!value.has_string_value())
      return FieldError(path, "must be text in quotes");
    const std::string& text = value.string_value();
    if (field.type() != Field::TYPE_BYTES || text.empty()) return text;
    std::optional<std::string> bytes = DecodeBase64(text);
    const Field* text_field = field.containing_type()->FindFieldByName(
        absl::StrCat(field.name(), "_text"));
    // Only a field with a `_text` counterpart is checked for plain text.
    if (text_field == nullptr) {
      if (bytes) return *std::move(bytes);
      return FieldError(path, "must be base64, not " + Excerpt(text));
    }
    const auto advice = [&] {
      return absl::StrCat("; for text, write \"", text_field->name(),
                          "\": ", Excerpt(text));
    };
    if (!bytes) return FieldError(path, "must be base64" + advice());
    base64_check = absl::OkStatus();
    if (LooksLikeText(text, *bytes)) {
      base64_check =
          FieldError(path, "is read as base64, but looks like text" + advice() +
                               ". If it is base64, end it with =");
    }
    return *std::move(bytes);
  }

  template <typename Integer>
  static absl::StatusOr<Integer> ReadInteger(const pb::Value& value,
                                             const std::string& path) {
    using Limits = std::numeric_limits<Integer>;
    // A JSON number is parsed as a double, which has 53 bits of precision.
    if (std::abs(value.number_value()) >= 0x1p53) {
      return FieldError(path,
                        "is too large to be exact in JSON; put it in quotes");
    }
    Integer number = 0;
    if (absl::SimpleAtoi(AsText(value), &number)) return number;
    return FieldError(path, absl::StrCat("must be a whole number from ",
                                         Limits::min(), " to ", Limits::max()));
  }

  static absl::StatusOr<bool> ReadBool(const pb::Value& value,
                                       const std::string& path) {
    bool truth = false;
    if (absl::SimpleAtob(AsText(value), &truth)) return truth;
    return FieldError(path, "must be true or false");
  }

  static absl::StatusOr<const pb::EnumValueDescriptor*> ReadEnum(
      const pb::Value& value, const std::string& path,
      const pb::EnumDescriptor& type) {
    const std::string text = absl::AsciiStrToUpper(AsText(value));
    std::vector<std::string> names;
    for (int i = 0; i < type.value_count(); ++i) {
      const pb::EnumValueDescriptor* each = type.value(i);
      if (text == each->name() || text == absl::StrCat(each->number()))
        return each;
      if (each->number() != 0) names.emplace_back(each->name());
    }
    return FieldError(path, "must be one of " + absl::StrJoin(names, ", "));
  }
};

// Rewrites "stuck_after": "auto", which reads as the option does, to the field
// that it stands for.
absl::Status RewriteStuckAfterAuto(pb::Struct& job) {
  auto& fields = *job.mutable_fields();
  for (const std::string name : {"stuck_after", "stuckAfter"}) {
    const auto field = fields.find(name);
    if (field == fields.end() || field->second.string_value() != "auto")
      continue;
    if (fields.contains("stuck_when_overdue")) {
      return absl::InvalidArgumentError(
          "give stuck_after or stuck_when_overdue, not both");
    }
    fields.erase(field);
    fields["stuck_when_overdue"].set_bool_value(true);
  }
  return absl::OkStatus();
}

// Rewrites "memory": "2G", which reads as the option does, to `memory_bytes`.
absl::Status RewriteMemory(pb::Struct& job) {
  auto& fields = *job.mutable_fields();
  const auto field = fields.find("memory");
  if (field == fields.end()) return absl::OkStatus();
  const pb::Value value = field->second;
  fields.erase(field);
  if (value.has_null_value()) return absl::OkStatus();
  if (fields.contains("memory_bytes") || fields.contains("memoryBytes"))
    return absl::InvalidArgumentError("give memory or memory_bytes, not both");
  DROVER_ASSIGN_OR_RETURN(const int64_t bytes,
                          ParseMemory("memory", AsText(value)));
  fields["memory_bytes"].set_string_value(absl::StrCat(bytes));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::JobSpec> JobFileReader::Read(const Line& line) {
  absl::StatusOr<pb::Struct> object = ParseJsonObject(line.text);
  v1::JobSpec job;
  MessageFiller filler;
  absl::Status status =
      object.ok() ? RewriteStuckAfterAuto(*object) : object.status();
  if (status.ok()) status = RewriteMemory(*object);
  if (status.ok()) status = filler.Fill(*object, "", job);
  if (!status.ok()) return LineError(line.number, status.message());
  // A \b or \f in an argument is nearly always part of a regular expression or
  // a Windows path, and not the control character that it is in JSON.
  for (const auto& [escape, code] : {std::pair("\\b", '\b'), {"\\f", '\f'}}) {
    const auto has_it = [code = code](const std::string& word) {
      return absl::StrContains(word, code);
    };
    if (absl::StrContains(line.text, escape) &&
        (std::ranges::any_of(job.command().argv(), has_it) ||
         std::ranges::any_of(job.task().args(), has_it))) {
      return LineError(
          line.number,
          absl::StrCat(
              escape,
              " in an argument is a control character in JSON; write \\",
              escape, " for a backslash, or \\u000", absl::Hex(code),
              " for that character"));
    }
  }
  if (const auto& check = filler.base64_check; check && check->ok()) {
    ++like_base64_;
  } else if (check) {
    ++like_text_;
    first_text_error_.Update(LineError(line.number, check->message()));
  }
  return job;
}

absl::Status JobFileReader::Finish() const {
  return like_text_ < like_base64_ ? absl::OkStatus() : first_text_error_;
}

}  // namespace drover::cli
