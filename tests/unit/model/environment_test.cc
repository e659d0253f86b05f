// Keys, and the encryption of jobs' environments.

#include "server/model/environment.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"
#include "server/model/packed.h"
#include "server/model/schedule_request.h"

namespace drover {
namespace {

using testing::HasSubstr;
using testing::Not;

Keyring KeysOf(const std::string& digits) {
  std::string text;
  for (const char digit : digits) text += std::string(64, digit) + "\n";
  return Keyring::Parse(text, "keys").value();
}

template <typename Message>
std::string WireOf(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message.SerializeAsString();
}

std::shared_ptr<const Submission> Submitted(const std::string& request) {
  return ParseSchedule(request, {.keys = KeysOf("a")}).value();
}

TEST(Keyring, FirstKeyEncryptsAndAllDecrypt) {
  const std::string encrypted = KeysOf("ab").Encrypt("sesame").value();
  EXPECT_THAT(encrypted, Not(HasSubstr("sesame")));
  EXPECT_NE(encrypted, KeysOf("ab").Encrypt("sesame").value());
  EXPECT_EQ(KeyOf(encrypted), KeysOf("a").current());
  EXPECT_EQ(KeysOf("cA").Decrypt(encrypted).value(), "sesame");
  EXPECT_TRUE(
      absl::IsFailedPrecondition(KeysOf("b").Decrypt(encrypted).status()));
}

// Made by a separate program from the description in keyring.cc.
TEST(Keyring, ReadsTheStoredFormat) {
  EXPECT_EQ(KeysOf("a")
                .Decrypt(absl::HexStringToBytes(
                    "01d7b804ae7d6d7b00070707070707070707070707"
                    "253426bb28a27733fa28de2a87b76adaf4b30d80bf5c"))
                .value(),
            "sesame");
}

TEST(Keyring, NoticesEveryChangedOrMissingByte) {
  const Keyring keys = KeysOf("a");
  const std::string encrypted = keys.Encrypt("sesame").value();
  for (size_t i = 0; i < encrypted.size(); ++i) {
    std::string changed = encrypted;
    changed[i] ^= 1;
    EXPECT_FALSE(keys.Decrypt(changed).ok()) << i;
    EXPECT_FALSE(keys.Decrypt(encrypted.substr(0, i)).ok()) << i;
  }
}

TEST(Keyring, NamesTheBadLineAndQuotesNothing) {
  const std::string key(64, 'a');
  EXPECT_EQ(Keyring::Parse("# Old.\n\n " + key + "\r\n", "keys").value(),
            KeysOf("a"));
  EXPECT_EQ(Keyring::Parse("# None.\n", "keys").status().message(),
            "keys holds no encryption key");
  for (const std::string& bad :
       {key.substr(1), key + key, "g" + key.substr(1)}) {
    EXPECT_EQ(
        Keyring::Parse(absl::StrCat(key, "\n", bad), "keys").status().message(),
        "keys:2: an encryption key must be 64 hexadecimal digits");
  }
}

TEST(Environment, IsStoredOnlyEncryptedAndOnlyItsCommandsNeedTheKey) {
  const auto submission = Submitted(WireOf<v1::ScheduleRequest>(
      "defaults { command { argv: 'a' env { key: 'A' value: 'secret 1' } "
      "raw_env: 'B=secret 2' } }"
      "jobs { command { env { key: 'C' value: 'secret 3' } raw_env: 'D=secret "
      "4' } }"
      "jobs {} jobs { task { name: 'noop' } }"));
  const std::string& specs = submission->chunks.at(0).specs;
  EXPECT_THAT(submission->defaults + specs, Not(HasSubstr("secret")));
  const auto key_of = [&](int place) {
    return submission->job_classes.at(submission->jobs.at(place).job_class).key;
  };
  EXPECT_EQ(key_of(0), KeysOf("a").current());
  EXPECT_EQ(key_of(1), key_of(0));
  EXPECT_EQ(key_of(2), KeyId());

  v1::JobSpec spec;
  ASSERT_TRUE(ParseStored(Unpack(specs)->at(0), spec).ok());
  ASSERT_TRUE(DecryptEnvironment(KeysOf("a"), spec).ok());
  EXPECT_EQ(spec.SerializeAsString(),
            WireOf<v1::JobSpec>("command { env { key: 'C' value: 'secret 3' } "
                                "raw_env: 'D=secret 4' }"));
}

TEST(Environment, IsNotKeptWhereALaterFieldOverridesIt) {
  const std::string secret = WireOf<v1::JobSpec>(
      "command { argv: 'a' env { key: 'A' value: 'secret' } }");
  const std::string task = WireOf<v1::JobSpec>("task { name: 'noop' }");
  const std::string blank =
      WireOf<v1::JobSpec>("command { env { key: 'A' value: '' } }");
  const std::string plain = WireOf<v1::JobSpec>("command { argv: 'a' }");
  for (const std::string& later : {task, task + plain, blank, plain}) {
    const std::string job = secret + later;
    std::string packed;
    Pack(job, packed);
    // The tags of `jobs` and of `defaults`.
    const auto submission =
        Submitted(absl::StrCat("\x0a", packed, "\x12", packed));
    EXPECT_THAT(submission->defaults + submission->chunks.at(0).specs,
                Not(HasSubstr("secret")));
    EXPECT_THAT(EncryptStoredSpecs(KeysOf("a"), packed).value(),
                Not(HasSubstr("secret")));
  }
}

TEST(Environment, IsRefusedWithoutAKeyWhileOtherJobsAreTaken) {
  Catalog catalog{.keys = KeysOf("a")};
  catalog.keys.StopEncrypting("the file is gone");
  const auto read = [&](const std::string& text) {
    return ParseSchedule(WireOf<v1::ScheduleRequest>(text), catalog).status();
  };
  EXPECT_TRUE(read("jobs { command { argv: 'a' } }").ok());
  EXPECT_THAT(read("jobs { command { argv: 'a' raw_env: 'A=1' } }").ToString(),
              HasSubstr("the file is gone"));
}

}  // namespace
}  // namespace drover
