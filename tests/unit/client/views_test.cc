// Tests the text that `drover why`, `top` and the tables print.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/repeats.h"
#include "client/cli/output/size_view.h"
#include "client/cli/output/top_view.h"
#include "client/cli/output/why_view.h"
#include "google/protobuf/text_format.h"

namespace drover::cli {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr size_t kNoLimit = std::string::npos;

template <typename Proto>
Proto FromText(const std::string& text) {
  Proto proto;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &proto));
  return proto;
}

std::string WhyOf(const std::string& response) {
  return JoinLines(RenderWhy(FromText<v1::ExplainJobResponse>(response)));
}

std::string Times(int count, const std::string& text) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(FoldOutput, CountsRepeatedLinesAndCycles) {
  EXPECT_THAT(FoldOutput("a\na\n" + Times(40, "retry\n") +
                         Times(3, "ask\nrefused\n") + "ask"),
              ElementsAre("a", "a", "retry  [40 times]", "ask", "refused",
                          "[these 2 lines 3 times]", "ask"));
  EXPECT_THAT(FoldOutput("\n\r\n"), IsEmpty());
}

TEST(FoldOutput, KeepsTheLastOfLinesThatDifferInNumbers) {
  std::string tries;
  for (int i = 1; i <= 20; ++i) absl::StrAppend(&tries, "try ", i, "\n");
  EXPECT_THAT(FoldOutput(tries),
              ElementsAre("try 20  [20 times, with other numbers]"));
  EXPECT_THAT(FoldOutput(Times(9, "status 503\n") + "status 200\n"),
              ElementsAre("status 503  [9 times]", "status 200"));
}

TEST(FoldOutput, KeepsAMetersLastFrame) {
  EXPECT_THAT(FoldOutput("Time\r\n\r0:01\r0:02\r0:03 \r"),
              ElementsAre("Time", "0:03"));
}

TEST(FoldOutput, SaysHowManyLinesItLeavesOut) {
  std::string alphabet;
  for (char c = 'a'; c <= 'z'; ++c) alphabet += {c, '\n'};
  const Lines lines = FoldOutput(alphabet);
  ASSERT_EQ(lines.size(), 16);
  EXPECT_EQ(lines[0], "[11 earlier lines]");
  EXPECT_EQ(lines[1], "l");
}

TEST(Why, GivesTheChainAndTheStacksThatMatter) {
  EXPECT_EQ(WhyOf(R"(
    summary: "job 1 has made no progress for 5m: it is deadlocked"
    fresh_diagnosis {
      cause: STALLED deadlock: true
      hang_cause { kind: STACK_FRAME name: 'pay (a.py:6)' }
      chain { pid: 1 command_line: "sh run" activity: "waits for py" }
      chain { pid: 2 tid: 3 command_line: "py a.py" activity: "waits" }
      processes {
        pid: 1 name: "sh"
        threads {
          tid: 1 state: "S"
          stack { function: "wait4" file: "w.c" line: 9 module: "libc.so.6" }
        }
      }
      processes {
        pid: 2 parent_pid: 1 name: "py"
        threads { tid: 4 name: "gc" state: "S" activity: "is idle" }
        threads {
          tid: 5 name: "gc" state: "S" activity: "is idle"
          stack { function: "idle" module: "libc.so.6" }
        }
        threads {
          tid: 3 name: "py" state: "S" activity: "waits"
          stack { function: "pay" file: "a.py" line: 6 }
          stack { module: "/lib/libc.so.6" }
          stack { function: "__libc_start_main" }
        }
      }
      processes { pid: 6 parent_pid: 1 name: "cat" threads { state: "S" } }
      processes { pid: 7 parent_pid: 1 name: "cat" threads { state: "S" } }
      last_stderr: "x\nx\nx\n"
    })"),
            R"(job 1 has made no progress for 5m: it is deadlocked
  cause:     the code in pay (a.py:6)
  deadlock:  it cannot go on by itself

who waits for whom:
     pid 1: sh run
       waits for py
  -> pid 2, thread 3: py a.py
       waits
  -> back to one of the above, which is the deadlock

stack of py (pid 2, thread 3):
  pay (a.py:6)
  ? (libc.so.6)

processes:
  sh (pid 1) [state S]
    py (pid 2)
      - thread 3 (py) waits [state S] at a.py:6
      - 2 threads (gc): each is idle [state S]
    2 of cat (pids 6, 7): each [state S]

last stderr:
  x  [3 times]
)");
}

TEST(Why, ADiagnosisWithoutAChainStillHasItsTree) {
  EXPECT_EQ(WhyOf(R"(
    summary: "job 1 was cancelled"
    job { diagnosis {
      summary: "it slept"
      processes { pid: 2 name: "sleep" threads { state: "S" } }
    } })"),
            "job 1 was cancelled\nwhen it was last stuck: it slept\n\n"
            "processes:\n  sleep (pid 2) [state S]\n");
}

TEST(Why, FallsBackOnTheStacksFromWhenTheJobGotStuck) {
  EXPECT_THAT(WhyOf(R"(
    fresh_diagnosis { unsure: true }
    job { state: STUCK diagnosis { processes {
      pid: 2 name: "a" threads { tid: 2 stack { function: "f" } }
    } } })"),
              AllOf(HasSubstr("unsure:"),
                    HasSubstr("stack of a (pid 2) when it got stuck:\n  f\n")));
}

TEST(Why, ALongStackKeepsBothEnds) {
  std::string stack = Times(50, R"(stack { function: "again" })");
  for (int i = 0; i < 50; ++i)
    absl::StrAppend(&stack, "stack { function: 'f", i, "' }");
  EXPECT_THAT(
      WhyOf("fresh_diagnosis { processes { threads {" + stack + "}}}"),
      AllOf(HasSubstr("again  [50 times]\n  f0\n"),
            HasSubstr("f12\n  [31 more lines]\n  f44\n"), HasSubstr("f49\n")));
}

TEST(Why, SaysWhatIsUsualForTheJobsKind) {
  const auto why = [](const std::string& state, const std::string& estimate) {
    return WhyOf(absl::StrCat(
        "summary: 'job 1 has been running for 9s: it spins' job { state: ",
        state, " estimate { usual_run_time { seconds: 2 } ", estimate, "}}"));
  };
  EXPECT_EQ(why("STARTED", "kind: 'program:a/b/xz' overdue: true"),
            "job 1 has been running for 9s and is overdue (xz in queue a/b "
            "usually takes 2s): it spins\n");
  EXPECT_THAT(why("STARTED", "kind: 'task:ocr' time_left { seconds: 1 }"),
              HasSubstr("about 1s left; task ocr usually takes 2s"));
  EXPECT_THAT(why("STUCK", "kind: 'program:default/xz' overdue: true"),
              HasSubstr("9s: it spins\n  estimate:  OVERDUE; xz usually"));
}

v1::Job JobWithControlCharacters(int64_t id) {
  const std::string text = absl::StrCat("日本\x1b[2J\r\x1b", id);
  v1::Job job;
  job.set_id(id);
  job.set_state(v1::Job::STUCK);
  job.set_waiting_detail(text);
  job.mutable_spec()->set_queue(text);
  job.mutable_spec()->mutable_command()->add_raw_argv(text + "\xff");
  job.mutable_failure()->set_message(text);
  job.mutable_result()->set_payload(text);
  job.mutable_estimate()->set_kind(text);
  job.add_attempts()->set_worker(text);
  v1::Diagnosis& diagnosis = *job.mutable_diagnosis();
  diagnosis.set_summary("is opening a file with a long name: " + text);
  diagnosis.set_last_stderr(text + "\n" + text);
  diagnosis.mutable_hang_cause()->set_name(text);
  for (int pid = 0; pid < 2; ++pid) {
    v1::Diagnosis::Wait& wait = *diagnosis.add_chain();
    wait.set_command_line(text);
    wait.set_activity(text);
    v1::Diagnosis::Process& process = *diagnosis.add_processes();
    process.set_name(text);
    for (int tid = 0; tid <= pid; ++tid) {
      v1::Diagnosis::Thread& thread = *process.add_threads();
      thread.set_name(text);
      thread.set_activity(text);
      thread.add_stack()->set_function(text);
    }
  }
  return job;
}

TEST(Why, GivesTheSizeAndTheConfinement) {
  EXPECT_EQ(WhyOf(R"(summary: "job 1 runs" job { size { millicpus: 1000 } })"),
            "job 1 runs\n");
  EXPECT_THAT(
      WhyOf(R"(job { size { millicpus: 500 memory_bytes: 1610612736 gpus: 1 }
                     spec { confined: true } })"),
      AllOf(HasSubstr("0.5 CPUs, 1.5 GiB of memory, 1 GPU"),
            HasSubstr("confined:")));
}

TEST(Describe, AJobNamesThoseThatItWaitsFor) {
  EXPECT_THAT(DescribeJob(FromText<v1::Job>(
                  "awaited_job_ids: [4, 5] awaited_job_count: 7")),
              Contains(HasSubstr("jobs 4, 5 and 5 more")));
}

TEST(Describe, AWorkerShowsOnlyTheColumnsThatItsJobsFill) {
  auto worker = FromText<v1::Worker>(R"(
      capacity { millicpus: 4000 memory_bytes: 8589934592 gpus: 2 }
      reserved { millicpus: 1500 memory_bytes: 1073741824 }
      slots { number: 0 job_id: 7 activity: "a" })");
  EXPECT_EQ(DescribeReserved(worker),
            "reserved: 1.5 of 4 CPUs, 1 GiB of 8 GiB of memory, 0 of 2 GPUs");
  EXPECT_THAT(SlotTable(worker).front(), Not(HasSubstr("MEMORY")));
  v1::Slot& slot = *worker.mutable_slots(0);
  *slot.mutable_size() = worker.reserved();
  slot.set_memory_bytes(80 << 20);
  worker.set_size(4);
  EXPECT_THAT(DescribeWorker(worker), HasSubstr("2 of 4 slots busy"));
  EXPECT_THAT(
      SlotTable(worker),
      ElementsAre(AllOf(HasSubstr("CPUS  MEMORY"), Not(HasSubstr("GPUS"))),
                  HasSubstr("1.5   80 MiB/1 GiB  a")));
}

TEST(Describe, TextFromJobsIsEscaped) {
  const v1::Job job = JobWithControlCharacters(1);
  v1::ExplainJobResponse why;
  *why.mutable_job() = job;
  Lines lines = RenderWhy(why);
  for (const std::string& line : DescribeJob(job)) lines.push_back(line);
  lines.push_back(JobListRow(job));
  lines.push_back(DescribeJobProblem(1, v1::Job::STUCK, {}, job.diagnosis()));
  lines.push_back(DescribeJobProblem(1, v1::Job::FAILED, job.failure(), {}));
  for (const std::string& line : lines) EXPECT_EQ(Printable(line), line);
}

TopData BusySnapshot() {
  TopData snapshot;
  v1::Worker& worker = *snapshot.workers.add_workers();
  worker.set_name("w\x1b");
  for (int i = 1; i <= 30; ++i) {
    snapshot.stuck.push_back(StuckJob::Of(JobWithControlCharacters(i)));
    worker.add_slots()->set_activity("日本語\x1b");
    snapshot.queues.add_queues()->set_name("q\x1b");
  }
  v1::Resource& resource = *snapshot.resources.add_resources();
  resource.set_name("nfs:/mnt");
  resource.add_quarantines();
  return snapshot;
}

TEST(Top, FitsAnyTerminal) {
  TopData snapshot = BusySnapshot();
  v1::Worker& worker = *snapshot.workers.mutable_workers(0);
  worker.set_health(v1::Worker::DEGRADED);
  worker.mutable_slots(0)->mutable_estimate()->set_overdue(true);
  for (const size_t columns : {1, 2, 5, 20, 41, 200}) {
    for (const size_t rows : {0, 1, 2, 5, 9, 24, 500}) {
      const Lines screen = RenderTop(snapshot, columns, rows);
      EXPECT_LE(screen.size(), rows);
      for (const std::string& line : screen) {
        EXPECT_LE(Width(line), columns) << line;
        EXPECT_EQ(Printable(line), line);
      }
    }
  }
}

TEST(Top, StuckJobsComeFirstAndCrowdNothingOut) {
  const std::string screen = JoinLines(RenderTop(BusySnapshot(), 80, 23));
  size_t at = 0;
  for (const char* part :
       {"STUCK 1 ", "more lines", "nfs:/mnt is QUARANTINED", "QUEUE", "SLOT"}) {
    at = screen.find(part, at);
    ASSERT_NE(at, std::string::npos) << part << " in\n" << screen;
  }
  EXPECT_THAT(JoinLines(RenderTop(BusySnapshot(), 30, 5)),
              HasSubstr("STUCK 1"));
}

TEST(Top, HasOneEntryForEachCause) {
  TopData snapshot;
  const auto add = [&snapshot](int count, const std::string& text) {
    auto job = FromText<v1::Job>(text);
    for (int i = 0; i < count; ++i) {
      job.set_id(std::ssize(snapshot.stuck) + 1);
      job.mutable_diagnosis()->set_summary(absl::StrCat("why ", job.id()));
      snapshot.stuck.push_back(StuckJob::Of(job));
    }
  };
  add(1, "spec { command { argv: ['cat', 'a'] } }");
  add(2, "diagnosis { processes { name: 'sh' } processes { name: 'xz' } }");
  add(3, "spec { task { name: 'ocr' } }");
  add(500, "diagnosis { hang_cause { kind: MOUNT name: '/mnt' } }");
  snapshot.queues.add_queues()->set_stuck(507);
  Lines screen = RenderTop(snapshot, kNoLimit, kNoLimit);
  screen.resize(11);
  EXPECT_THAT(
      screen,
      ElementsAre(
          HasSubstr("507 stuck"), "",
          "STUCK 7 8 9 10 11 ...  500 jobs on the mount /mnt", "  why 7",
          "STUCK 4 5 6  3 jobs in task ocr, with no cause found", "  why 4",
          "STUCK 2 3  2 jobs in xz, with no cause found", "  why 2",
          "STUCK 1  cat a", "  why 1", HasSubstr("1 stuck job not shown")));
}

TEST(Top, ShowsOverdueJobsAndAFullLimbo) {
  const std::string overdue =
      "estimate { kind: 'task:a' overdue: true usual_run_time { seconds: 1 } }";
  TopData snapshot;
  *snapshot.workers.add_workers() = FromText<v1::Worker>(absl::StrCat(
      "name: 'w' max_limbo: 1 limbo { job_id: 1 stuck: true activity: 'hung' }",
      "slots { job_id: 2 stuck: true ", overdue, "}",
      "slots { job_id: 3 duration { seconds: 20 } ", overdue, "}",
      "slots { job_id: 4 duration { seconds: 30 } ", overdue, "}",
      "slots { job_id: 5 estimate { time_left { seconds: 4 } } }"));
  EXPECT_THAT(
      RenderTop(snapshot, kNoLimit, kNoLimit),
      AllOf(Contains("LIMBO IS FULL on w: stuck jobs keep their slots, and "
                     "have 1 of 4 now"),
            Contains("OVERDUE 4 3  2 jobs"),
            Contains("  job 4 has been running for 30s, and task a usually "
                     "takes 1s"),
            Contains(HasSubstr("(4s left)")),
            Not(Contains(HasSubstr("hung")))));
  snapshot.workers.mutable_workers(0)->set_max_limbo(2);
  EXPECT_THAT(RenderTop(snapshot, kNoLimit, kNoLimit),
              Not(Contains(HasSubstr("FULL"))));
}

}  // namespace
}  // namespace drover::cli
