#include "client/cli/output/json_writer.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/civil_time.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/duration.pb.h"
#include "google/protobuf/timestamp.pb.h"
#include "google/protobuf/util/json_util.h"
#include "google/protobuf/util/time_util.h"
#include "google/protobuf/wrappers.pb.h"

namespace drover::cli {
namespace {

namespace pb = google::protobuf;

class JsonWriter {
 public:
  using Field = pb::FieldDescriptor;
  using Message = pb::Message;

  std::string ToLine(const Message& message) && {
    Write(message);
    if (ok_) return std::move(json_) + "\n";
    return "{\"error\":\"the server's reply has no JSON form\"}\n";
  }

 private:
  using Reflection = pb::Reflection;
  using TimeUtil = pb::util::TimeUtil;

  // The `index` that WriteValue takes for a field that is not repeated.
  static constexpr int kSingular = -1;
  static constexpr int32_t kNanosPerSecond = 1'000'000'000;

  void Write(const Message& message) {
    const pb::Descriptor& type = *message.GetDescriptor();
    if (&type == pb::Timestamp::descriptor())
      return WriteTime(dynamic_cast<const pb::Timestamp&>(message));
    if (&type == pb::Duration::descriptor())
      return WriteDuration(dynamic_cast<const pb::Duration&>(message));

    const pb::Reflection& reflection = *message.GetReflection();
    json_ += '{';
    for (int i = 0; i < type.field_count(); ++i) {
      const Field& field = *type.field(i);
      if (field.has_presence() && !reflection.HasField(message, &field))
        continue;
      json_.append(1, '"').append(field.name()).append("\":");
      if (field.is_repeated()) {
        WriteRepeated(message, reflection, field);
      } else {
        WriteValue(message, reflection, field, kSingular);
      }
      json_ += ',';
    }
    Close('}');
  }

  // Ends an object or an array, dropping the comma after its last element.
  void Close(char bracket) {
    if (json_.back() == ',') json_.pop_back();
    json_ += bracket;
  }

  // Map keys must be strings, as all of the API's are.
  void WriteRepeated(const Message& message, const Reflection& reflection,
                     const Field& field) {
    json_ += field.is_map() ? '{' : '[';
    const int size = reflection.FieldSize(message, &field);
    for (int i = 0; i < size; ++i) {
      if (field.is_map()) {
        const Message& entry =
            reflection.GetRepeatedMessage(message, &field, i);
        const Reflection& of_entry = *entry.GetReflection();
        const pb::Descriptor& type = *field.message_type();
        WriteValue(entry, of_entry, *type.map_key(), kSingular);
        json_ += ':';
        WriteValue(entry, of_entry, *type.map_value(), kSingular);
      } else {
        WriteValue(message, reflection, field, i);
      }
      json_ += ',';
    }
    Close(field.is_map() ? '}' : ']');
  }

  void WriteValue(const Message& message, const Reflection& reflection,
                  const Field& field, int index) {
    using R = Reflection;
    const auto get = [&](auto singular, auto repeated) {
      return index == kSingular
                 ? (reflection.*singular)(message, &field)
                 : (reflection.*repeated)(message, &field, index);
    };
    switch (field.cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return Write(index == kSingular ? reflection.GetMessage(message, &field)
                                        : reflection.GetRepeatedMessage(
                                              message, &field, index));
      case Field::CPPTYPE_STRING: {
        const std::string bytes = get(&R::GetString, &R::GetRepeatedString);
        if (field.type() != Field::TYPE_BYTES) return WriteText(bytes);
        return WriteQuoted(absl::Base64Escape(bytes));
      }
      case Field::CPPTYPE_ENUM: {
        const int number = get(&R::GetEnumValue, &R::GetRepeatedEnumValue);
        const auto* value = field.enum_type()->FindValueByNumber(number);
        if (value == nullptr) return absl::StrAppend(&json_, number);
        return WriteQuoted(value->name());
      }
      case Field::CPPTYPE_BOOL:
        json_ += get(&R::GetBool, &R::GetRepeatedBool) ? "true" : "false";
        return;
      case Field::CPPTYPE_INT32:
        return absl::StrAppend(&json_, get(&R::GetInt32, &R::GetRepeatedInt32));
      case Field::CPPTYPE_UINT32:
        return absl::StrAppend(&json_,
                               get(&R::GetUInt32, &R::GetRepeatedUInt32));
      case Field::CPPTYPE_INT64:
        return WriteQuoted(get(&R::GetInt64, &R::GetRepeatedInt64));
      case Field::CPPTYPE_UINT64:
        return WriteQuoted(get(&R::GetUInt64, &R::GetRepeatedUInt64));
      case Field::CPPTYPE_DOUBLE:
        return WriteByProtobuf<pb::DoubleValue>(
            get(&R::GetDouble, &R::GetRepeatedDouble));
      case Field::CPPTYPE_FLOAT:
        return WriteByProtobuf<pb::FloatValue>(
            get(&R::GetFloat, &R::GetRepeatedFloat));
    }
  }

  void WriteQuoted(const absl::AlphaNum& plain) {
    absl::StrAppend(&json_, "\"", plain, "\"");
  }

  // Text that is not all printable ASCII is left to Protobuf, which knows what
  // characters a terminal or a web page would act on, such as < and >.
  void WriteText(const std::string& text) {
    if (!std::ranges::all_of(text, absl::ascii_isprint))
      return WriteByProtobuf<pb::StringValue>(text);
    json_ += '"';
    for (const char c : text) {
      if (c == '<' || c == '>') {
        json_ += c == '<' ? "\\u003c" : "\\u003e";
        continue;
      }
      if (c == '"' || c == '\\') json_ += '\\';
      json_ += c;
    }
    json_ += '"';
  }

  // Has Protobuf's own printer write one value, by way of a wrapper message.
  template <typename Wrapper, typename Value>
  void WriteByProtobuf(const Value& value) {
    Wrapper wrapper;
    wrapper.set_value(value);
    std::string json;
    ok_ = pb::util::MessageToJsonString(wrapper, &json).ok() && ok_;
    json_ += json;
  }

  void WriteTime(const pb::Timestamp& time) {
    ok_ = ok_ && time.seconds() >= TimeUtil::kTimestampMinSeconds &&
          time.seconds() <= TimeUtil::kTimestampMaxSeconds &&
          time.nanos() >= 0 && time.nanos() < kNanosPerSecond;
    if (!ok_) return;
    const absl::CivilSecond utc = absl::CivilSecond(1970) + time.seconds();
    const auto two = [](int number) {
      return absl::Dec(number, absl::kZeroPad2);
    };
    absl::StrAppend(&json_, "\"", absl::Dec(utc.year(), absl::kZeroPad4), "-",
                    two(utc.month()), "-", two(utc.day()), "T", two(utc.hour()),
                    ":", two(utc.minute()), ":", two(utc.second()));
    WriteFraction(time.nanos());
    json_ += "Z\"";
  }

  void WriteDuration(const pb::Duration& duration) {
    const int64_t seconds = duration.seconds();
    const int32_t nanos = duration.nanos();
    const bool negative = seconds < 0 || nanos < 0;
    const bool signs_differ = negative && (seconds > 0 || nanos > 0);
    ok_ = ok_ && seconds >= TimeUtil::kDurationMinSeconds &&
          seconds <= TimeUtil::kDurationMaxSeconds &&
          nanos > -kNanosPerSecond && nanos < kNanosPerSecond && !signs_differ;
    if (!ok_) return;
    absl::StrAppend(&json_, negative ? "\"-" : "\"", std::abs(seconds));
    WriteFraction(std::abs(nanos));
    json_ += "s\"";
  }

  // Writes the fraction of a second, with 0, 3, 6 or 9 digits.
  void WriteFraction(int32_t nanos) {
    if (nanos == 0) return;
    absl::StrAppend(&json_, ".", absl::Dec(nanos, absl::kZeroPad9));
    while (json_.ends_with("000")) json_.resize(json_.size() - 3);
  }

  std::string json_;
  bool ok_ = true;
};

}  // namespace

std::string JsonLine(const pb::Message& message) {
  return JsonWriter().ToLine(message);
}

}  // namespace drover::cli
