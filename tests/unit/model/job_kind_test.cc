#include "server/model/job_kind.h"

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>

#include "client/base/limits.h"
#include "client/base/marks.h"
#include "client/base/script_guard.h"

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
  EXPECT_EQ(ProgramOfScript("# It's; a\nexec >log 2>&1; \"$D/run\" a"), "run");
}

TEST(JobKind, LooksPastSubstitutionsUnlessThereIsNothingElse) {
  EXPECT_EQ(ProgramOfScript("a=$(basename $(pwd) x); gzip $a"), "gzip");
  EXPECT_EQ(ProgramOfScript("cd \"$(dirname \"$1\")\"; a=`id -u` xz"), "xz");
  EXPECT_EQ(ProgramOfScript("page=$(curl -f x); echo $page"), "curl");
}

TEST(JobKind, LooksPastWrappers) {
  EXPECT_EQ(KindOfCommand({"timeout", "-k", "1", "5", "env", "A=1", "/bin/xz"}),
            "program:default/xz");
  EXPECT_EQ(KindOfCommand({"nice", "bash", "-eo", "pipefail", "-c", "xz a"}),
            "program:default/xz");
  EXPECT_EQ(KindOfCommand({"env", "-u"}), "program:default/env");
  for (const char* script :
       {"sudo -Eu me ionice -c3 nohup xz", "stdbuf -oL taskset -c 0 xz",
        "flock a -c 'cd b; xz'", "time -p timeout 5 sh -c 'xz \"$1\"' sh a"})
    EXPECT_EQ(ProgramOfScript(script), "xz") << script;
}

TEST(JobKind, LooksPastWhatGuardsPlaceholders) {
  const std::string item = Mark("item");
  for (const std::string& script : {"xz " + item, "[[ -f " + item + " ]] && xz",
                                    "sh -c 'xz " + item + "'"}) {
    const auto guarded = GuardCommand({"/bin/sh", "-c", script}, {});
    ASSERT_TRUE(guarded.ok()) << guarded.status();
    EXPECT_EQ(ProgramOfScript(guarded->words[2]), "xz") << guarded->words[2];
  }
}

}  // namespace
}  // namespace drover
