// What a job is taken to name in its arguments and its folder.

#include "server/worker/places.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <random>

namespace drover::worker {
namespace {

std::string SuspectOf(const std::vector<std::string>& arguments,
                      v1::HangCause::Kind kind, const std::string& name) {
  v1::HangCause cause;
  cause.set_kind(kind);
  cause.set_name(name);
  Places places(arguments, "/tmp");
  places.AddKnownHosts("10.0.0.9 other\n10.0.0.7 store Vault # backup\n");
  return places.SuspectFor(cause);
}

TEST(PlacesTest, MountIsNamedByAnyKindOfPath) {
  for (const char* argument :
       {"/proc/a b", "--in=/proc/a", "../proc/a", "file:///proc/a",
        "cat '/proc/a b' | wc", "@/proc/a"})
    EXPECT_TRUE(Places({"x", argument}, "/tmp").Names("mount:/proc"))
        << argument;
  EXPECT_TRUE(Places({"x"}, "/proc/sys").Names("mount:/proc"));
  for (const char* argument :
       {"/process/a", "proc/a", "/proc/../a", "http://host/proc/a"})
    EXPECT_FALSE(Places({"x", argument}, "/tmp").Names("mount:/proc"))
        << argument;
}

TEST(PlacesTest, MountIsNamedThroughALink) {
  std::string folder = ::testing::TempDir() + "places-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::filesystem::create_symlink("/proc/sys", folder + "/link");
  EXPECT_TRUE(Places({"link/a"}, folder).Names("mount:/proc"));
  std::filesystem::remove_all(folder);
}

TEST(PlacesTest, PeerIsBlamedOnTheHostThatTheJobNames) {
  const auto blamed = [](const std::vector<std::string>& arguments,
                         const char* peer = "10.0.0.7:81") {
    return SuspectOf(arguments, v1::HangCause::PEER, peer);
  };
  EXPECT_EQ(blamed({"http://10.0.0.7:81/a"}), "host:10.0.0.7:81");
  EXPECT_EQ(blamed({"-p", "81", "10.0.0.7"}), "host:10.0.0.7:81");
  EXPECT_EQ(blamed({"https://me:pw@API.test/a?b=c"}), "host:api.test");
  EXPECT_EQ(blamed({"http://a.test:81/", "http://b.test:82/"}),
            "host:a.test:81");
  EXPECT_EQ(blamed({"-h", "db1"}), "host:db1");
  EXPECT_EQ(blamed({"backup1:/srv/a", "."}), "host:backup1");
  EXPECT_EQ(blamed({"http://[::1]:81/"}, "[::1]:81"), "host:[::1]:81");
  EXPECT_EQ(blamed({"--socket", "a.sock"}, "unix:/tmp/a.sock"),
            "file:/tmp/a.sock");
  EXPECT_EQ(blamed({"http://a.test/", "http://b.test/"}), "");
  EXPECT_EQ(blamed({"-p", "81", "vault", "backup"}), "host:vault:81");
  EXPECT_EQ(blamed({"a.example.test", "up.sh"}), "host:a.example.test");
  EXPECT_EQ(blamed({"a.tar.gz", "b1:/srv"}), "host:b1");
  EXPECT_EQ(blamed({"localhost", "backup"}), "");
  EXPECT_EQ(blamed({"report.py", "17"}), "");
}

TEST(PlacesTest, HostIsNamedOnlyWholeAndWithItsPort) {
  const Places places({"curl", "http://a.test:81/x"}, "/");
  EXPECT_TRUE(places.Names("host:a.test"));
  EXPECT_TRUE(places.Names("host:a.test:81"));
  EXPECT_FALSE(places.Names("host:a.test:8"));
  EXPECT_FALSE(places.Names("host:test"));
}

TEST(PlacesTest, LockOrFileIsBlamedOnlyIfTheJobNamesIt) {
  EXPECT_EQ(SuspectOf({"flock", "a.lock"}, v1::HangCause::LOCK, "/tmp/a.lock"),
            "lock:/tmp/a.lock");
  EXPECT_EQ(SuspectOf({"backup"}, v1::HangCause::FILE, "/tmp/in"), "");
}

TEST(PlacesTest, AnyTextIsSafeAndNamesNoOtherHost) {
  std::mt19937 random(7);
  for (int i = 0; i < 300; ++i) {
    std::string text;
    for (size_t size = random() % 16; size > 0; --size)
      text += "a1:/@[]=. '\xff"[random() % 12];
    const Places places({text}, "/");
    EXPECT_FALSE(places.Names("host:z" + text));
    places.Names(text);
  }
}

}  // namespace
}  // namespace drover::worker
