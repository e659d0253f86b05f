// Tests jobs whose environments cannot be decrypted.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Encryption : public SchedulerTest {
 protected:
  static constexpr char kWithEnvironment[] =
      "command { argv: 'a' raw_env: 'A=1' }";

  void UseKeys(const std::string& digits) {
    std::string text;
    for (const char digit : digits) text += std::string(64, digit) + "\n";
    catalog_.keys = Keyring::Parse(text, "/data/keys").value();
    Reconfigure();
  }

  Worker& JoinForCommands() {
    return AddWorker("local", 4, /*ahead=*/0,
                     "runs_commands: true has_watchdog: true");
  }
};

TEST_F(Encryption, JobWaitsForItsKeyWhileOthersRun) {
  UseKeys("a");
  const JobId old = Submit(kWithEnvironment);
  UseKeys("b");
  Restart();
  Worker& worker = JoinForCommands();
  const JobId fresh = Submit(kWithEnvironment);
  const JobId plain = Submit("command { argv: 'a' }");
  EXPECT_THAT(Active(worker), ElementsAre(fresh, plain));
  EXPECT_EQ(Status(old), "ACCEPTED ENCRYPTION_KEY");
  EXPECT_THAT(Get(old).waiting_detail(), HasSubstr("/data/keys"));
  UseKeys("bc");
  EXPECT_EQ(Status(old), "ACCEPTED ENCRYPTION_KEY");
  UseKeys("bca");
  EXPECT_THAT(Active(worker), ElementsAre(old, fresh, plain));
}

TEST_F(Encryption, RescheduledJobWaitsForItsKey) {
  UseKeys("a");
  Worker& worker = JoinForCommands();
  const JobId job = Submit(kWithEnvironment);
  Succeed(worker, job);
  UseKeys("b");
  EXPECT_THAT(Reschedule({job}).affected, ElementsAre(job));
  EXPECT_EQ(Status(job), "ACCEPTED ENCRYPTION_KEY");
  EXPECT_THAT(Active(worker), IsEmpty());
}

TEST_F(Encryption, DamagedEnvironmentFailsOnlyTheAttemptThatMetIt) {
  UseKeys("a");
  Worker& worker = JoinForCommands();
  const JobId job = Submit(kWithEnvironment);
  const Ticket ticket = worker.held.at(job).ticket;
  Run({input::Undecryptable{{job, ticket.number + 1}, "damaged"}});
  EXPECT_EQ(Status(job), "ACCEPTED SLOT");
  Run({input::Undecryptable{ticket, "damaged"}});
  EXPECT_EQ(Status(job), "FAILED SPAWN_ERROR");
}

}  // namespace
}  // namespace drover
