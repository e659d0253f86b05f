// Checks that the CLI's JSON writer gives the same JSON as Protobuf's printer.

#include "client/cli/output/json_writer.h"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <string>

#include "drover/v1/work_manager.pb.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/stubs/common.h"
#include "google/protobuf/util/json_util.h"
#include "google/protobuf/util/message_differencer.h"

namespace drover::cli {
namespace {

namespace protobuf = google::protobuf;

// Fills a message with random values.
class RandomFiller {
 public:
  void Fill(protobuf::Message& message) {
    constexpr std::array kNanos = {0, 500'000'000, 1'000, 120'000, 999'999'999};
    if (auto* time = dynamic_cast<protobuf::Timestamp*>(&message)) {
      time->set_seconds(Pick(std::to_array<int64_t>(
          {-62'135'596'800, -1, 0, 1'709'251'199, 253'402'300'799})));
      return time->set_nanos(Pick(kNanos));
    }
    if (auto* duration = dynamic_cast<protobuf::Duration*>(&message)) {
      const int sign = Pick(std::array{1, -1});
      duration->set_seconds(sign * Pick(std::to_array<int64_t>({0, 1, 1000})));
      return duration->set_nanos(sign * Pick(kNanos));
    }
    const protobuf::Descriptor& type = *message.GetDescriptor();
    for (int i = 0; i < type.field_count(); ++i) {
      const protobuf::FieldDescriptor& field = *type.field(i);
      // A map gets at most one entry, because two random keys could be the
      // same.
      const size_t most = field.is_repeated() && !field.is_map() ? 2 : 1;
      for (size_t count = random_() % (most + 1); count > 0; --count)
        Add(message, field);
    }
  }

 private:
  template <typename Value, size_t kSize>
  Value Pick(const std::array<Value, kSize>& values) {
    return values.at(random_() % kSize);
  }

  void Add(protobuf::Message& message, const protobuf::FieldDescriptor& field) {
    using R = protobuf::Reflection;
    using Field = protobuf::FieldDescriptor;
    const R& reflection = *message.GetReflection();
    const auto put = [&](auto set, auto add, auto value) {
      (reflection.*(field.is_repeated() ? add : set))(&message, &field, value);
    };
    const int number = Pick(std::array{0, 1, 3, 99, -7});
    switch (field.cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return Fill(field.is_repeated()
                        ? *reflection.AddMessage(&message, &field)
                        : *reflection.MutableMessage(&message, &field));
      case Field::CPPTYPE_STRING: {
        const std::string text =
            Pick(std::array{"", "plain", "\"q\" \\ <b> & '/'",
                            "\x1b[2J\n\t\x7f", "naïve 日本 🐑"});
        return field.is_repeated()
                   ? reflection.AddString(&message, &field, text)
                   : reflection.SetString(&message, &field, text);
      }
      case Field::CPPTYPE_ENUM:
        return put(&R::SetEnumValue, &R::AddEnumValue, number);
      case Field::CPPTYPE_BOOL:
        return put(&R::SetBool, &R::AddBool, number != 0);
      case Field::CPPTYPE_INT32:
        return put(&R::SetInt32, &R::AddInt32, number);
      case Field::CPPTYPE_UINT32:
        return put(&R::SetUInt32, &R::AddUInt32, number);
      case Field::CPPTYPE_INT64:
        return put(&R::SetInt64, &R::AddInt64, number);
      case Field::CPPTYPE_UINT64:
        return put(&R::SetUInt64, &R::AddUInt64, number);
      case Field::CPPTYPE_DOUBLE:
        return put(&R::SetDouble, &R::AddDouble, number / 3.0);
      case Field::CPPTYPE_FLOAT:
        return put(&R::SetFloat, &R::AddFloat, static_cast<float>(number) / 3);
    }
  }

  std::minstd_rand random_{1};
};

protobuf::Struct ParseJson(const std::string& json) {
  protobuf::Struct tree;
  EXPECT_TRUE(protobuf::util::JsonStringToMessage(json, &tree).ok()) << json;
  return tree;
}

TEST(JsonWriter, AgreesWithProtobufOnEveryMessageOfTheApi) {
  protobuf::util::JsonPrintOptions options;
#if GOOGLE_PROTOBUF_VERSION < 5026000
  options.always_print_primitive_fields = true;
#else
  options.always_print_fields_with_no_presence = true;
#endif
  options.preserve_proto_field_names = true;
  RandomFiller filler;
  const protobuf::FileDescriptor& file =
      *v1::ListJobsResponse::descriptor()->file();
  for (int i = 0; i < 20 * file.message_type_count(); ++i) {
    const std::unique_ptr<protobuf::Message> message(
        protobuf::MessageFactory::generated_factory()
            ->GetPrototype(file.message_type(i % file.message_type_count()))
            ->New());
    filler.Fill(*message);
    std::string ours = JsonLine(*message);
    ours.pop_back();
    std::string theirs;
    ASSERT_TRUE(
        protobuf::util::MessageToJsonString(*message, &theirs, options).ok());
    // The fields may be in another order, so compare the parsed JSON. Equal
    // lengths show that the same characters were escaped.
    ASSERT_TRUE(ours.size() == theirs.size() &&
                protobuf::util::MessageDifferencer::Equals(ParseJson(ours),
                                                           ParseJson(theirs)))
        << ours << "\n"
        << theirs;
  }
}

TEST(JsonWriter, RefusesTimesThatAreOutOfRange) {
  std::array<v1::JobSpec, 3> specs;
  specs[0].mutable_run_at()->set_seconds(int64_t{1} << 60);
  specs[1].mutable_timeout()->set_nanos(1'000'000'000);
  specs[2].mutable_timeout()->set_seconds(1);
  specs[2].mutable_timeout()->set_nanos(-1);
  for (const v1::JobSpec& spec : specs) {
    EXPECT_TRUE(JsonLine(spec).starts_with(R"({"error":)"))
        << spec.ShortDebugString();
  }
}

}  // namespace
}  // namespace drover::cli
