#include "server/model/job_kind.h"

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>

#include "client/base/limits.h"

namespace drover {
namespace {

std::string KindOfCommand(std::initializer_list<std::string> argv) {
  v1::JobSpec defaults;
  defaults.mutable_command()->mutable_raw_argv()->Add(argv.begin(), argv.end());
  return KindOf(JobClassOf({}, defaults));
}

std::string ProgramOfScript(const std::string& script) {
  const std::string kind = KindOfCommand({"/bin/sh", "-c", script});
  return kind.substr(kind.find('/') + 1);
}

TEST(JobKind, IsTheProgramsBaseNameInItsQueue) {
  EXPECT_EQ(KindOfCommand({"/usr/bin/gzip", "a"}), "program:default/gzip");
  EXPECT_EQ(KindOfCommand({"python3", "-c", "x"}), "program:default/python3");
  EXPECT_EQ(KindOfCommand({"a\n\xff"}), R"(program:default/a\x0a\xff)");
  EXPECT_EQ(KindOf({.queue = "bulk", .task = "ocr"}), "task:ocr");
  EXPECT_EQ(KindOf({.queue = std::string(kMaxNameBytes, 'q')}).size(),
            kMaxNameBytes);
}

TEST(JobKind, OfAScriptIsItsFirstRealCommand) {
  EXPECT_EQ(ProgramOfScript("gzip <a >b"), "gzip");
  EXPECT_EQ(ProgramOfScript("cd 'a;b' 2>&1 && A='x y' exec ./run a"), "run");
  EXPECT_EQ(ProgramOfScript("# Why\nwhile true; do (sleep 1); done"), "sleep");
  EXPECT_EQ(ProgramOfScript("echo 'a | b"), "sh");
  EXPECT_EQ(ProgramOfScript(""), "sh");
}

}  // namespace
}  // namespace drover
