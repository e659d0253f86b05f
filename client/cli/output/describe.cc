#include "client/cli/output/describe.h"

#include <algorithm>
#include <cstddef>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "client/base/hang_cause.h"
#include "client/base/local_zone.h"
#include "client/base/quantities.h"
#include "client/base/slot_count.h"
#include "client/base/time.h"
#include "client/cli/output/size_view.h"

namespace drover::cli {
namespace {

using absl::StrAppend;
using absl::StrCat;
using google::protobuf::Timestamp;

// Formats `time` in the local time zone.
std::string FormatTime(const char* format, const Timestamp& time) {
  static const absl::TimeZone zone = LocalZone().value_or(NamedZone()).rules;
  return absl::FormatTime(
      format,
      absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos()),
      zone);
}

std::string FormatDate(const Timestamp& time) {
  return FormatTime("%Y-%m-%d %H:%M:%S", time);
}

std::string DashIfZero(int64_t number) {
  return number == 0 ? "-" : StrCat(number);
}

std::string JoinLabels(
    const google::protobuf::Map<std::string, std::string>& labels) {
  return absl::StrJoin(
      std::map<std::string, std::string>(labels.begin(), labels.end()), ", ",
      absl::PairFormatter("="));
}

std::string DescribePolicy(const v1::JobSpec& spec) {
  std::vector<std::string> parts;
  const auto add = [&parts](const char* name, bool set,
                            const google::protobuf::Duration& duration) {
    if (set) parts.push_back(StrCat(name, " ", FormatDuration(duration)));
  };
  add("stuck after", spec.has_stuck_after(), spec.stuck_after());
  if (spec.stuck_when_overdue()) parts.emplace_back("stuck when overdue");
  add("stall after", spec.has_stall_after(), spec.stall_after());
  add("timeout", spec.has_timeout(), spec.timeout());
  add("retry backoff", spec.has_retry_backoff(), spec.retry_backoff());
  add("delay", spec.has_delay(), spec.delay());
  add("repeat after", spec.repeat_after().ByteSizeLong() > 0,
      spec.repeat_after());
  if (spec.has_run_at()) parts.push_back("run at " + FormatDate(spec.run_at()));
  if (spec.on_stuck() == v1::JobSpec::KILL) parts.emplace_back("kill if stuck");
  if (!spec.on_stuck_task().empty()) {
    parts.push_back(StrCat("run ", spec.on_stuck_task(), " if stuck"));
  }
  if (spec.max_attempts() > 1) {
    parts.push_back(StrCat("up to ", spec.max_attempts(), " attempts"));
  }
  if (spec.has_keep_output_bytes())
    parts.push_back(
        StrCat("keep ", spec.keep_output_bytes(), " bytes of output"));
  if (spec.at_most_once()) parts.emplace_back("at most once");
  return absl::StrJoin(parts, ", ");
}

std::string DescribeDependencies(const v1::JobSpec& spec) {
  constexpr int kMostShown = 20;
  const auto& ids = spec.depends_on();
  const int shown = std::min(ids.size(), kMostShown);
  std::string text = absl::StrJoin(ids.begin(), ids.begin() + shown, ", ");
  if (shown < ids.size())
    StrAppend(&text, " and ", ids.size() - shown, " more");
  return text;
}

std::string DescribeAttempt(const v1::Attempt& attempt) {
  const v1::Result& result = attempt.result();
  std::string text =
      StrCat(FormatDate(attempt.start_time()), " on ", attempt.worker());
  if (result.has_run_time()) {
    text += ", ran " + FormatDuration(result.run_time());
    if (result.peak_memory_bytes() > 0) {
      StrAppend(&text, ", ", FormatDuration(result.cpu_time()), " of CPU, ",
                FormatSize(result.peak_memory_bytes()), " at peak");
    }
  }
  if (attempt.has_diagnosis()) text += ", got stuck";
  if (!result.killed_leftovers().empty()) {
    StrAppend(&text, ", killed what it left behind: ",
              absl::StrJoin(result.killed_leftovers(), ", "));
  }
  if (result.has_failure()) text += ": " + DescribeFailure(result.failure());
  return text;
}

std::string DescribeProgress(const v1::Progress& progress) {
  std::string note = Printable(progress.note());
  if (!progress.has_fraction()) return note;
  return absl::StrFormat("%.0f%%%s%s", 100 * progress.fraction(),
                         note.empty() ? "" : " ", note);
}

// The memory that the slot's command uses, and its limit: "80 MiB/1 GiB".
std::string MemoryCell(const v1::Slot& slot) {
  std::string cell =
      slot.memory_bytes() > 0 ? FormatSize(slot.memory_bytes()) : "-";
  if (slot.size().memory_bytes() > 0)
    StrAppend(&cell, "/", FormatSize(slot.size().memory_bytes()));
  return cell;
}

// Removes a column that has only "-" under its heading.
void DropColumnIfEmpty(std::vector<Row>& rows, std::ptrdiff_t column) {
  const auto is_empty = [&](const Row& row) { return row[column] == "-"; };
  if (!std::all_of(rows.begin() + 1, rows.end(), is_empty)) return;
  for (Row& row : rows) row.erase(row.begin() + column);
}

Row SlotRow(const v1::Slot& slot, std::string label) {
  std::string activity = slot.stuck() ? "STUCK " : "";
  if (!slot.stuck() && slot.estimate().overdue()) {
    activity = "OVERDUE ";
  } else if (!slot.stuck() && slot.estimate().has_time_left()) {
    activity =
        StrCat("(", FormatDuration(slot.estimate().time_left()), " left) ");
  }
  if (slot.has_progress()) {
    StrAppend(&activity, "(", DescribeProgress(slot.progress()), ") ");
  }
  return {std::move(label),
          DashIfZero(slot.job_id()),
          FormatDuration(slot.duration()),
          slot.has_size() ? FormatCpus(slot.size().millicpus()) : "-",
          MemoryCell(slot),
          DashIfZero(slot.size().gpus()),
          activity + slot.activity()};
}

}  // namespace

std::string DescribeWork(const v1::JobSpec& spec) {
  std::vector<std::string> words;
  if (spec.has_task()) words = {"task", ShellWord(spec.task().name())};
  for (const auto* list : {&spec.command().argv(), &spec.command().raw_argv(),
                           &spec.task().args(), &spec.task().raw_args()}) {
    for (const std::string& word : *list) words.push_back(ShellWord(word));
  }
  return absl::StrJoin(words, " ");
}

std::string DescribeFailure(const v1::Failure& failure) {
  const std::string& reason = v1::Failure::Reason_Name(failure.reason());
  if (failure.message().empty()) return reason;
  return StrCat(Printable(failure.message()), " (", reason, ")");
}

std::string DescribeEvent(const v1::Event& event) {
  std::string text = FormatTime("%H:%M:%E3S", event.time());
  if (event.has_resource()) {
    const v1::ResourceEvent& resource = event.resource();
    StrAppend(&text, "  resource ", resource.name(),
              resource.quarantined() ? "  QUARANTINED" : "  RELEASED",
              resource.worker().empty() ? "" : " on ", resource.worker(), "  ",
              resource.message());
    return Printable(text);
  }
  StrAppend(&text, "  job ", event.job_id(), "  ",
            v1::Job::State_Name(event.state()));
  if (event.state() == v1::Job::STARTED) {
    StrAppend(&text, "  attempt ", event.attempt(), " on ", event.worker());
  } else if (event.has_failure()) {
    StrAppend(&text, "  ", DescribeFailure(event.failure()));
  } else if (event.has_diagnosis()) {
    StrAppend(&text, "  ", event.diagnosis().summary());
  }
  return Printable(text);
}

std::string DescribeJobProblem(int64_t id, v1::Job::State state,
                               const v1::Failure& failure,
                               const v1::Diagnosis& diagnosis) {
  if (state == v1::Job::FAILED) {
    return StrCat("job ", id, " FAILED: ", DescribeFailure(failure));
  }
  if (state != v1::Job::STUCK) return StrCat("job ", id, " was CANCELLED");
  // A diagnosis's summary may begin with "job N", which must not be said twice.
  const std::string subject = StrCat("job ", id, " ");
  const std::string summary = Printable(diagnosis.summary());
  return StrCat(subject, "is STUCK: ",
                summary.starts_with(subject)
                    ? "it " + summary.substr(subject.size())
                    : summary);
}

std::optional<std::string> DescribeKilledLeftovers(int64_t id,
                                                   const v1::Result& result) {
  if (result.killed_leftovers().empty() ||
      result.failure().reason() == v1::Failure::LEFTOVER_KILLED) {
    return std::nullopt;
  }
  return StrCat("job ", id, " left processes behind, which were killed: ",
                absl::StrJoin(result.killed_leftovers(), ", "));
}

std::string DescribeUsualTime(const v1::Estimate& estimate) {
  // A kind is named "task:NAME" or "program:QUEUE/NAME".
  std::string kind = estimate.kind();
  absl::string_view name = estimate.kind();
  // A queue's name may have a slash, but a program's name has none.
  if (absl::ConsumePrefix(&name, "task:")) {
    kind = StrCat("task ", name);
  } else if (absl::ConsumePrefix(&name, "program:")) {
    const size_t slash = name.rfind('/');
    const absl::string_view queue = name.substr(0, slash);
    kind = std::string(name.substr(slash + 1));
    if (queue != "default") StrAppend(&kind, " in queue ", queue);
  }
  return StrCat(Printable(kind), " usually takes ",
                FormatDuration(estimate.usual_run_time()));
}

std::string DescribeEstimate(const v1::Job& job) {
  if (!job.has_estimate()) return "";
  const v1::Estimate& estimate = job.estimate();
  std::string usual = DescribeUsualTime(estimate);
  if (estimate.overdue()) return "OVERDUE; " + usual;
  // A stuck job may never finish.
  if (!estimate.has_time_left() || job.state() == v1::Job::STUCK) return usual;
  return StrCat("about ", FormatDuration(estimate.time_left()), " left; ",
                usual);
}

Lines DescribeJob(const v1::Job& job) {
  constexpr size_t kPayloadColumns = 200;
  std::vector<Row> rows;
  const auto add = [&rows](std::string name, std::string value) {
    if (!value.empty()) rows.push_back({std::move(name), std::move(value)});
  };
  const v1::JobSpec& spec = job.spec();
  const v1::Result& result = job.result();
  add("job", StrCat(job.id()));
  add("state", StrCat(v1::Job::State_Name(job.state()), " since ",
                      FormatDate(job.update_time())));
  add("waits for", job.waiting_detail());
  add("waits for", DescribeAwaitedJobs(job));
  add("progress", DescribeProgress(job.progress()));
  add("estimate", DescribeEstimate(job));
  if (job.has_failure()) add("failure", DescribeFailure(job.failure()));
  add(job.state() == v1::Job::STUCK ? "stuck" : "was stuck",
      job.diagnosis().summary());
  if (job.state() == v1::Job::STUCK) {
    add("cause", DescribeHangCause(job.diagnosis()));
    add("retry",
        "a stuck job is never retried, unless its timeout ends it; `drover "
        "reschedule` runs it again");
  }
  const v1::Command& command = spec.command();
  add("runs", DescribeWork(spec));
  if (command.prefer_bash()) add("shell", "bash, if the worker has it");
  add("folder", command.cwd() + command.raw_cwd());
  add("stdout to", command.stdout_file() + command.raw_stdout_file());
  add("stderr to", command.stderr_file() + command.raw_stderr_file());
  add("needs", DescribeNeeds(job));
  add("confined", DescribeJobConfinement(job));
  add("queue", spec.queue().empty() ? "default" : spec.queue());
  if (spec.priority() != 0) add("priority", StrCat(spec.priority()));
  add("after", DescribeDependencies(spec));
  add("unique key", spec.unique_key());
  add("labels", JoinLabels(spec.labels()));
  add("resources", absl::StrJoin(spec.resources(), ", "));
  add("worker labels", JoinLabels(spec.worker_labels()));
  add("policy", DescribePolicy(spec));
  add("accepted", FormatDate(job.create_time()));
  for (const v1::Attempt& attempt : job.attempts()) {
    add(StrCat("attempt ", attempt.number()), DescribeAttempt(attempt));
  }
  if (result.has_exit_code()) add("exit code", StrCat(result.exit_code()));
  if (result.signal() != 0) add("signal", StrCat(result.signal()));
  add("result", Clip(Printable(result.payload()), kPayloadColumns));
  if (result.stdout_bytes() > 0 || result.stderr_bytes() > 0) {
    add("output", StrCat(result.stdout_bytes(), " bytes of stdout, ",
                         result.stderr_bytes(), " of stderr"));
  }
  return Tabulate(std::move(rows));
}

std::string JobListRow(const v1::Job& job) {
  constexpr size_t kQueueColumns = 12;
  std::string queue =
      job.spec().queue().empty() ? "default" : Printable(job.spec().queue());
  queue.append(kQueueColumns - std::min(kQueueColumns, Width(queue)), ' ');
  return absl::StrFormat(
      "%-8d  %-9s  %s  %s  %s", job.id(), v1::Job::State_Name(job.state()),
      queue, FormatDate(job.update_time()), DescribeWork(job.spec()));
}

std::string DescribeWorker(const v1::Worker& worker) {
  const SlotCount slots = CountSlots(worker);
  std::string line =
      StrCat(Printable(worker.name()), ": ",
             absl::AsciiStrToLower(v1::Worker::Health_Name(worker.health())));
  const bool pool_is_unknown = worker.size() == 0 && worker.slots().empty() &&
                               !worker.has_watchdog_tick_time();
  if (pool_is_unknown) return line;
  absl::StrAppendFormat(
      &line, ", %d of %d slots busy, %d in limbo (at most %d)", slots.busy,
      slots.all, worker.limbo_size(), worker.max_limbo());
  if (!worker.labels().empty())
    StrAppend(&line, ", ", Printable(JoinLabels(worker.labels())));
  return line;
}

Lines SlotTable(const v1::Worker& worker) {
  std::vector<Row> rows = {
      {"SLOT", "JOB", "FOR", "CPUS", "MEMORY", "GPUS", "DOING"}};
  for (const v1::Slot& slot : worker.slots()) {
    rows.push_back(SlotRow(slot, StrCat(slot.number())));
  }
  for (const v1::Slot& slot : worker.limbo()) {
    rows.push_back(SlotRow(slot, "limbo"));
  }
  // GPUS, MEMORY and CPUS, from the right so that the numbers stay valid.
  for (const int column : {5, 4, 3}) DropColumnIfEmpty(rows, column);
  return Tabulate(std::move(rows));
}

Lines QueueTable(const v1::ListQueuesResponse& queues) {
  std::vector<Row> rows = {{"QUEUE", "STUCK", "RUNNING", "OVERDUE", "WAITING",
                            "OLDEST", "LEFT", "LIMIT", "STATE"}};
  for (const v1::Queue& queue : queues.queues()) {
    rows.push_back(
        {queue.name(), StrCat(queue.stuck()), StrCat(queue.started()),
         StrCat(queue.overdue()), StrCat(queue.accepted()),
         FormatDuration(queue.oldest_waiting()),
         queue.has_time_left() ? FormatDuration(queue.time_left()) : "-",
         DashIfZero(queue.limit()), queue.paused() ? "PAUSED" : "ok"});
  }
  return Tabulate(std::move(rows));
}

Lines FeedTable(const v1::ListFeedsResponse& feeds) {
  std::vector<Row> rows = {{"FEED", "FROM", "TASK", "LAST JOB", "STATE"}};
  for (const v1::Feed& feed : feeds.feeds()) {
    std::string state = "starting";
    if (!feed.problem().empty()) {
      state = "PROBLEM: " + feed.problem();
    } else if (feed.kind() == v1::Feed::FOLDER) {
      state = StrCat(feed.settling(), " settling, ", feed.unfinished(),
                     " unfinished");
    } else if (feed.has_next_run_time()) {
      state = "next at " + FormatDate(feed.next_run_time());
    }
    rows.push_back({feed.name(), feed.source(), feed.task(),
                    DashIfZero(feed.last_job_id()), state});
  }
  return Tabulate(std::move(rows));
}

std::string DescribeQuarantine(const v1::Resource::Quarantine& quarantine) {
  std::string text = "QUARANTINED";
  if (!quarantine.worker().empty())
    StrAppend(&text, " on ", quarantine.worker());
  StrAppend(&text, " since ", FormatDate(quarantine.start_time()), " by job ",
            quarantine.job_id());
  if (quarantine.stuck_probes() > 0) {
    StrAppend(&text, ", stuck probes: ", quarantine.stuck_probes());
  }
  if (!quarantine.has_next_probe_time()) return Printable(text);
  // A probe that is due waits for a job that it can use.
  if (FromProto(quarantine.next_probe_time()) < Instant::Now().wall) {
    text += ", a probe is due";
  } else {
    StrAppend(&text, ", next probe at ",
              FormatTime("%H:%M:%S", quarantine.next_probe_time()));
  }
  return Printable(text);
}

Lines ResourceTable(const v1::ListResourcesResponse& resources) {
  std::vector<Row> rows = {
      {"RESOURCE", "LIMIT", "RUNNING", "STUCK", "WAITING", "ORIGIN", "STATE"}};
  for (const v1::Resource& resource : resources.resources()) {
    std::vector<std::string> states;
    for (const auto& quarantine : resource.quarantines()) {
      states.push_back(DescribeQuarantine(quarantine));
    }
    rows.push_back({resource.name(), DashIfZero(resource.limit()),
                    StrCat(resource.running()), StrCat(resource.stuck()),
                    StrCat(resource.waiting()),
                    resource.automatic() ? "automatic" : "named",
                    states.empty() ? "ok" : absl::StrJoin(states, "; ")});
  }
  return Tabulate(std::move(rows));
}

}  // namespace drover::cli
