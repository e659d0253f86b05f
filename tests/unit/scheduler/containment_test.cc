// Tests the automatic resources: suspects, and kinds of job.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using std::chrono_literals::operator""h;
using std::chrono_literals::operator""min;
using std::chrono_literals::operator""s;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointee;
using testing::SizeIs;

constexpr char kMount[] = "mount:/scans";

class Containment : public SchedulerTest {
 protected:
  void SetUp() override {
    options_.lease = 1000h;
    SchedulerTest::SetUp();
  }

  Worker& AddPool(int32_t slots, int32_t max_limbo = 64, int32_t ahead = 0) {
    Worker& worker = AddWorker("remote", slots, ahead);
    worker.max_limbo = max_limbo;
    Send(worker);
    return worker;
  }

  void HangOn(Worker& worker, JobId job, const std::string& suspect = kMount) {
    Report(worker, job, "kind: STUCK suspect: '" + suspect + "'");
  }
  void ReturnFor(Worker& worker, JobId job,
                 const std::string& suspect = kMount) {
    Report(worker, job, "kind: RETURNED suspect: '" + suspect + "'");
  }

  // Leaves jobs 1 and 2 stuck on the mount, and job 3 held back for it.
  void QuarantineTheMount(Worker& worker) {
    const JobId job = Submit("", 2);
    HangOn(worker, job);
    HangOn(worker, job + 1);
    ReturnFor(worker, Submit());
  }

  // Leaves jobs 1 to 6 stuck on the suspect, which is the fill of one slot.
  void HangSixOn(Worker& worker, const std::string& suspect) {
    HangOn(worker, Submit(), suspect);
    for (int i = 0; i < 5; ++i) {
      const JobId job = Submit();
      ReturnFor(worker, job, suspect);
      AdvanceTime(5min);
      HangOn(worker, job, suspect);
    }
  }

  v1::Resource::Quarantine QuarantineOf(const std::string& name) {
    return master_.scheduler().DescribeResource(name)->quarantines(0);
  }

  std::vector<std::string> Listed() {
    std::vector<std::string> names;
    for (const v1::Resource& resource :
         master_.scheduler().DescribeResources("", 1000))
      names.push_back(resource.name() + (resource.quarantined() ? "!" : ""));
    return names;
  }
};

TEST_F(Containment, SuspectHoldsBackItsJobsAndNotTheirKind) {
  Worker& worker = AddPool(2);
  QuarantineTheMount(worker);
  EXPECT_THAT(worker.suspects, Pointee(ElementsAre(kMount)));
  EXPECT_THAT(Listed(), ElementsAre("mount:/scans!"));
  EXPECT_THAT(
      Get(JobId(3)).waiting_detail(),
      testing::StartsWith(
          "the resource mount:/scans, which is quarantined since job 2 got "
          "stuck; this job's arguments or folder name it; the next probe is "
          "at "));
  const v1::Resource mount = *master_.scheduler().DescribeResource(kMount);
  EXPECT_TRUE(mount.automatic());
  EXPECT_EQ(mount.waiting(), 1);
  const JobId healthy = Submit("", 2);
  EXPECT_THAT(Active(worker), ElementsAre(healthy, healthy + 1));
}

TEST_F(Containment, HeldJobIsTheProbeAfterARestartAndItsSuccessHeals) {
  Worker& worker = AddPool(2);
  QuarantineTheMount(worker);
  Restart();
  Connect(worker);
  EXPECT_THAT(worker.suspects, Pointee(ElementsAre(kMount)));
  EXPECT_EQ(Status(JobId(3)), "ACCEPTED RESOURCE");
  AdvanceTime(5s);
  const Dispatch probe = worker.held.at(JobId(3));
  EXPECT_EQ(probe.attempt, 1);
  EXPECT_THAT(probe.allowed_suspects, Pointee(ElementsAre(kMount)));
  for (int job = 3; job > 0; --job) Succeed(worker, JobId(job));
  EXPECT_THAT(Listed(), IsEmpty());
  EXPECT_EQ(worker.suspects, nullptr);
}

TEST_F(Containment, KindIsLetThroughAsByAPlainPoolAndThenProbed) {
  Worker& worker = AddPool(4);
  const JobId job = Submit("", 2);
  Hang(worker, job);
  Hang(worker, job + 1);
  EXPECT_THAT(Listed(), ElementsAre("task:noop!"));
  Submit("", 30);
  EXPECT_THAT(Active(worker), SizeIs(2));
  EXPECT_THAT(Get(job + 4).waiting_detail(), HasSubstr("of that kind"));
  for (int round = 0; round < 15; ++round) {
    for (const JobId active : Active(worker)) Hang(worker, active);
    AdvanceTime(5min);
  }
  EXPECT_THAT(worker.limbo, SizeIs(12));
  Call(input::Release{CallId(1), "task:noop"});
  EXPECT_THAT(Active(worker), SizeIs(4));
}

TEST_F(Containment, HostWithItsFillOfStuckJobsIsProbedEachHour) {
  Worker& worker = AddPool(1);
  HangSixOn(worker, "host:db");
  for (int hour = 0; hour < 2; ++hour) {
    const JobId job = Submit();
    ReturnFor(worker, job, "host:db");
    EXPECT_EQ(FromProto(QuarantineOf("host:db").next_probe_time()),
              FromProto(Get(JobId(6 + hour)).update_time()) + 1h);
    AdvanceTime(59min);
    EXPECT_THAT(Get(job).waiting_detail(), HasSubstr("the next probe is at"));
    EXPECT_THAT(Active(worker), IsEmpty());
    AdvanceTime(1min);
    ASSERT_THAT(Active(worker), ElementsAre(job));
    HangOn(worker, job, "host:db");
  }
}

TEST_F(Containment, MountWithItsFillOfStuckJobsIsNotProbed) {
  Worker& worker = AddPool(1);
  HangSixOn(worker, kMount);
  const JobId job = Submit();
  ReturnFor(worker, job);
  AdvanceTime(2h);
  EXPECT_FALSE(QuarantineOf(kMount).has_next_probe_time());
  EXPECT_THAT(Get(job).waiting_detail(), HasSubstr("none starts until"));
}

TEST_F(Containment, ManyKindsThatHangLeaveTheReserveOfLimbo) {
  Worker& worker = AddWorker("remote", 4, /*ahead=*/0,
                             "runs_commands: true has_watchdog: true");
  worker.max_limbo = 64;
  Send(worker);
  for (int i = 0; i < 30; ++i)
    Submit("queue: 'q" + std::to_string(i) + "' command { argv: 'curl' }", 15);
  for (int round = 0; round < 16; ++round) {
    for (const JobId active : Active(worker)) Hang(worker, active);
  }
  AdvanceTime(2h);
  EXPECT_THAT(worker.limbo, SizeIs(48 + 3));
  const JobId job = Submit("command { argv: 'echo' }", 4);
  EXPECT_THAT(Active(worker), ElementsAre(job, job + 1, job + 2, job + 3));
}

TEST_F(Containment, LoneKindGetsAPlainPoolHoweverSmallLimboIs) {
  Worker& worker = AddPool(4, /*max_limbo=*/4);
  Hang(worker, Submit());
  Submit("", 10);
  EXPECT_THAT(Active(worker), SizeIs(3));
}

TEST_F(Containment, OnlyAFailureOfAJobThatRanAndIsNotStuckLiftsAQuarantine) {
  Worker& worker = AddPool(2);
  QuarantineTheMount(worker);
  ReturnFor(worker, Submit());
  AdvanceTime(5s);
  Report(worker, JobId(3),
         "kind: ENDED result { failure { reason: SPAWN_ERROR } }");
  ASSERT_THAT(Active(worker), ElementsAre(JobId(4)));
  Fail(worker, JobId(1));
  EXPECT_THAT(Listed(), ElementsAre("mount:/scans!"));
  Fail(worker, JobId(4));
  EXPECT_THAT(Listed(), ElementsAre("mount:/scans"));
}

TEST_F(Containment, ProbeOfAKindThatIsReturnedIsReplacedAtOnce) {
  Worker& worker = AddPool(2);
  QuarantineTheMount(worker);
  Cancel(JobId(3));
  const JobId job = Submit("", 4);
  Hang(worker, job);
  Hang(worker, job + 1);
  AdvanceTime(5s);
  ReturnFor(worker, job + 2);
  EXPECT_THAT(Active(worker), SizeIs(1));
}

TEST_F(Containment, QueuedJobsOfAQuarantinedKindAreRecalled) {
  Worker& worker = AddPool(1, 64, /*ahead=*/10);
  const JobId job = Submit("", 4);
  Hang(worker, job);
  Start(worker, job + 1);
  EXPECT_THAT(worker.recalls, IsEmpty());
  Hang(worker, job + 1);
  EXPECT_THAT(worker.recalls, ElementsAre(job + 2, job + 3));
}

TEST_F(Containment, KindWithACauseForEachJobGetsHalfOfLimbo) {
  Worker& worker = AddPool(1, /*max_limbo=*/10);
  const JobId last = Submit("", 20) + 19;
  while (!Active(worker).empty()) {
    const JobId job = Active(worker).front();
    HangOn(worker, job, "file:/" + std::to_string(job.value()));
  }
  EXPECT_THAT(worker.limbo, SizeIs(6));
  EXPECT_THAT(Get(last).waiting_detail(),
              HasSubstr("task:noop, whose 6 stuck jobs have their share"));
  EXPECT_THAT(Listed(), testing::Contains("task:noop"));
  const JobId other = Submit("task { name: 'page' }");
  EXPECT_THAT(Active(worker), ElementsAre(other));
}

TEST_F(Containment, KillingStuckJobsMakesNoRoomForMoreOnTheirSuspect) {
  catalog_.defaults.on_stuck = v1::JobSpec::KILL;
  Reconfigure();
  Worker& worker = AddPool(2);
  QuarantineTheMount(worker);
  EndAsStopped(worker, JobId(1));
  EndAsStopped(worker, JobId(2));
  EXPECT_THAT(Active(worker), IsEmpty());
  AdvanceTime(5s);
  EXPECT_THAT(Active(worker), ElementsAre(JobId(3)));
}

TEST_F(Containment, JobThatNamesResourcesHasNoAutomaticOnes) {
  Worker& worker = AddPool(2);
  QuarantineTheMount(worker);
  const JobId job = Submit("resources: 'gpu' task { name: 'page' }");
  EXPECT_THAT(worker.held.at(job).allowed_suspects,
              Pointee(ElementsAre(kMount)));
  HangOn(worker, job, "host:db");
  EXPECT_THAT(Listed(), ElementsAre("gpu", "mount:/scans!"));
}

TEST_F(Containment, ReturnThatAddsNoSuspectDelaysTheJob) {
  Worker& worker = AddPool(1);
  const JobId job = Submit();
  for (size_t i = 0; i < kMaxSuspectsPerJob; ++i)
    ReturnFor(worker, job, "host:" + std::to_string(i));
  for (const char* suspect : {"host:0", "host:one-too-many", "task:noop"}) {
    ReturnFor(worker, job, suspect);
    EXPECT_EQ(Status(job), "ACCEPTED TIME");
    AdvanceTime(1s);
  }
  EXPECT_EQ(worker.held.at(job).attempt, 1);
}

TEST_F(Containment, SuspectThatNoJobMeetsIsForgotten) {
  Worker& worker = AddPool(2);
  QuarantineTheMount(worker);
  Cancel(JobId(3));
  Fail(worker, JobId(1));
  Fail(worker, JobId(2));
  AdvanceTime(14min);
  EXPECT_THAT(Listed(), ElementsAre("mount:/scans!"));
  AdvanceTime(1min);
  EXPECT_THAT(Listed(), IsEmpty());
  EXPECT_EQ(worker.suspects, nullptr);
}

TEST_F(Containment, QuarantinedSuspectsComeFirstInAListThatIsCut) {
  Worker& worker = AddPool(1);
  const auto hang_once_on = [&](const std::string& suspect) {
    const JobId job = Submit();
    HangOn(worker, job, suspect);
    Fail(worker, job);
  };
  for (size_t i = 0; i < kMaxSuspectsSent; ++i)
    hang_once_on("file:/" + std::to_string(i));
  hang_once_on(kMount);
  hang_once_on(kMount);
  ASSERT_THAT(worker.suspects, Pointee(SizeIs(kMaxSuspectsSent)));
  EXPECT_EQ(worker.suspects->front(), kMount);
}

TEST_F(Containment, FullerDiagnosisReplacesTheFirstWithoutAnEvent) {
  Worker& worker = AddPool(1);
  const JobId job = Submit();
  const auto diagnose = [&](const std::string& summary) {
    Report(worker, job,
           "kind: DIAGNOSED diagnosis {summary: '" + summary + "'}");
  };
  diagnose("too early");
  EXPECT_FALSE(Get(job).has_diagnosis());
  Hang(worker, job);
  const int64_t stuck_at = Get(job).update_time().seconds();
  AdvanceTime(1s);
  // So many changes make the store trim the job's history.
  for (int i = 0; i < 70; ++i) diagnose("with stacks");
  EXPECT_EQ(Get(job).update_time().seconds(), stuck_at);
  Report(worker, job, "kind: MOVING");
  diagnose("too late");
  EXPECT_EQ(Get(job).attempts(0).diagnosis().summary(), "with stacks");
}

}  // namespace
}  // namespace drover
