#include "client/cli/output/top_view.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/base/hang_cause.h"
#include "client/base/slot_count.h"
#include "client/base/time.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/size_view.h"

namespace drover::cli {
namespace {

// How many jobs or workers one entry names.
constexpr size_t kMaxNamedInEntry = 5;

void AddWrapped(const std::string& text, size_t columns, Lines& lines,
                const std::string& indent = "") {
  const size_t width = columns - std::min(columns, indent.size());
  for (const std::string& line : Wrap(Printable(text), width))
    lines.push_back(indent + line);
}

std::string Totals(const TopData& snapshot) {
  int64_t stuck = 0;
  int64_t overdue = 0;
  int64_t waiting = 0;
  for (const v1::Queue& queue : snapshot.queues.queues()) {
    stuck += queue.stuck();
    overdue += queue.overdue();
    waiting += queue.accepted();
  }
  int64_t slots = 0;
  int64_t busy = 0;
  int64_t limbo = 0;
  for (const v1::Worker& worker : snapshot.workers.workers()) {
    const SlotCount count = CountSlots(worker);
    slots += count.all;
    busy += count.busy;
    limbo += worker.limbo_size();
  }
  std::string totals =
      absl::StrFormat("%d stuck, %d/%d slots busy, %d in limbo, %d waiting",
                      stuck, busy, slots, limbo, waiting);
  if (overdue > 0) absl::StrAppend(&totals, ", ", overdue, " overdue");
  return totals;
}

// Returns "" if every worker has room in its limbo.
std::string FullLimbos(const TopData& snapshot) {
  std::vector<std::string> names;
  int64_t slots = 0;
  int64_t lost = 0;
  for (const v1::Worker& worker : snapshot.workers.workers()) {
    const bool full =
        worker.health() == v1::Worker::DEGRADED ||
        (worker.max_limbo() > 0 && worker.limbo_size() >= worker.max_limbo());
    if (!full) continue;
    names.push_back(worker.name());
    slots += worker.slots_size();
    lost += std::ranges::count_if(worker.slots(), &v1::Slot::stuck);
  }
  if (names.empty()) return "";
  return absl::StrCat(
      "LIMBO IS FULL on ", JoinFirst(names, kMaxNamedInEntry, ", "),
      ": stuck jobs keep their slots, and have ", lost, " of ", slots, " now");
}

// Returns the map's groups, the largest first.
template <typename Member>
std::vector<std::vector<Member>> LargestFirst(
    std::map<std::string, std::vector<Member>> by_name) {
  std::vector<std::vector<Member>> groups;
  groups.reserve(by_name.size());
  for (auto& [name, group] : by_name) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, std::greater(),
                           [](const auto& group) { return group.size(); });
  return groups;
}

// Returns the group's first ids, with spaces as `drover cancel` takes them.
std::string FirstIds(const auto& group, auto id_of) {
  std::vector<std::string> ids;
  ids.reserve(group.size());
  for (const auto* member : group)
    ids.push_back(absl::StrCat(std::invoke(id_of, member)));
  return JoinFirst(ids, kMaxNamedInEntry, " ");
}

Lines StuckJobs(const TopData& snapshot, size_t columns) {
  std::map<std::string, std::vector<const StuckJob*>> groups;
  for (const StuckJob& job : snapshot.stuck) groups[job.group].push_back(&job);
  Lines lines;
  for (const auto& group : LargestFirst(std::move(groups))) {
    const StuckJob& first = *group.front();
    const std::string title = "STUCK " + FirstIds(group, &StuckJob::id) + "  ";
    if (group.size() == 1) {
      lines.push_back(title + first.work);
    } else {
      AddWrapped(absl::StrCat(title, group.size(), " jobs ", first.group),
                 columns, lines);
    }
    AddWrapped(first.summary, columns, lines, "  ");
  }
  int64_t unlisted = -std::ssize(snapshot.stuck);
  for (const v1::Queue& queue : snapshot.queues.queues())
    unlisted += queue.stuck();
  if (unlisted > 0) {
    AddWrapped(absl::StrCat(Count(unlisted, "stuck job"),
                            " not shown: see `drover list --state stuck`"),
               columns, lines);
  }
  return lines;
}

// A job that is both stuck and overdue is listed only as stuck.
Lines OverdueJobs(const TopData& snapshot, size_t columns) {
  std::map<std::string, std::vector<const v1::Slot*>> kinds;
  for (const v1::Worker& worker : snapshot.workers.workers()) {
    for (const auto* slots : {&worker.slots(), &worker.limbo()}) {
      for (const v1::Slot& slot : *slots) {
        if (slot.estimate().overdue() && !slot.stuck())
          kinds[slot.estimate().kind()].push_back(&slot);
      }
    }
  }
  Lines lines;
  for (auto& group : LargestFirst(std::move(kinds))) {
    std::ranges::sort(group, std::greater(), [](const v1::Slot* slot) {
      return std::pair(slot->duration().seconds(), slot->duration().nanos());
    });
    const v1::Slot& longest = *group.front();
    lines.push_back(
        absl::StrCat("OVERDUE ", FirstIds(group, &v1::Slot::job_id), "  ",
                     group.size() == 1 ? Printable(longest.activity())
                                       : Count(std::ssize(group), "job")));
    AddWrapped(absl::StrCat("job ", longest.job_id(), " has been running for ",
                            FormatDuration(longest.duration()), ", and ",
                            DescribeUsualTime(longest.estimate())),
               columns, lines, "  ");
  }
  return lines;
}

// Lists what keeps jobs from running or from being submitted: quarantined
// resources, paused queues and feeds that have a problem.
Lines BlockedWork(const TopData& snapshot, size_t columns) {
  Lines lines;
  for (const v1::Resource& resource : snapshot.resources.resources()) {
    for (const auto& quarantine : resource.quarantines()) {
      AddWrapped(
          absl::StrCat(resource.name(), " is ", DescribeQuarantine(quarantine),
                       "; ", resource.waiting(), " waiting",
                       resource.automatic() ? " (automatic)" : ""),
          columns, lines);
    }
  }
  for (const v1::Queue& queue : snapshot.queues.queues()) {
    if (!queue.paused()) continue;
    AddWrapped(absl::StrCat("queue ", queue.name(), " is PAUSED; ",
                            queue.accepted(), " waiting"),
               columns, lines);
  }
  for (const v1::Feed& feed : snapshot.feeds.feeds()) {
    if (feed.problem().empty()) continue;
    AddWrapped("feed " + feed.name() + ": " + feed.problem(), columns, lines);
  }
  return lines;
}

// Stuck jobs in limbo are left out, as they are listed by cause above.
Lines WorkerSlots(const TopData& snapshot, size_t columns) {
  Lines lines;
  for (v1::Worker worker : snapshot.workers.workers()) {
    AddWrapped(DescribeWorker(worker), columns, lines);
    if (std::ranges::any_of(worker.slots(), &v1::Slot::has_size) ||
        std::ranges::any_of(worker.limbo(), &v1::Slot::has_size)) {
      AddWrapped(DescribeReserved(worker), columns, lines);
    }
    auto& limbo = *worker.mutable_limbo();
    limbo.erase(std::remove_if(limbo.begin(), limbo.end(),
                               std::mem_fn(&v1::Slot::stuck)),
                limbo.end());
    std::ranges::move(SlotTable(worker), std::back_inserter(lines));
  }
  return lines;
}

// Divides `rows` among the sections round-robin, and returns each section's
// number of lines. The top section gets twice as many as the others in each
// round. Any other section is left out unless there is room for its first three
// lines. Each section also uses one row for the blank line before it.
std::vector<size_t> AllocateRows(const std::vector<Lines>& sections,
                                 size_t rows) {
  constexpr size_t kFewestLines = 3;
  std::vector<size_t> shares(sections.size());
  for (bool added = true; added;) {
    added = false;
    for (size_t i = 0; i < sections.size(); ++i) {
      const bool is_top = i == 0;
      const bool is_opening = shares[i] == 0;
      const size_t portion = is_opening ? kFewestLines : 1;
      size_t lines = std::min(is_top ? 2 * portion : portion,
                              sections[i].size() - shares[i]);
      const size_t gap = is_opening ? 1 : 0;
      if (is_top && rows > gap) lines = std::min(lines, rows - gap);
      if (lines == 0 || lines + gap > rows) continue;
      shares[i] += lines;
      rows -= lines + gap;
      added = true;
    }
  }
  return shares;
}

}  // namespace

StuckJob StuckJob::Of(const v1::Job& job) {
  constexpr size_t kMaxTextBytes = 2048;
  const v1::JobSpec& spec = job.spec();
  const std::string work = Printable(DescribeWork(spec), kMaxTextBytes);
  std::string group = "on " + DescribeHangCause(job.diagnosis());
  if (job.diagnosis().hang_cause().name().empty()) {
    std::string program = spec.has_task()
                              ? "task " + ShellWord(spec.task().name())
                              : HungProcessName(job.diagnosis());
    if (program.empty()) program = work.substr(0, work.find(' '));
    group = absl::StrCat("in ", program, ", with no cause found");
  }
  return {.id = job.id(),
          .work = work,
          .group = std::move(group),
          .summary = Printable(job.diagnosis().summary(), kMaxTextBytes)};
}

Lines RenderTop(const TopData& snapshot, size_t columns, size_t rows) {
  const v1::ServerStatus& server = snapshot.server;
  Lines screen;
  if (!server.store_problem().empty())
    AddWrapped("STORE UNHEALTHY: " + server.store_problem(), columns, screen);
  if (!server.refusal().empty())
    AddWrapped("NEW JOBS ARE REFUSED: " + server.refusal(), columns, screen);
  if (!snapshot.only_server) AddWrapped(Totals(snapshot), columns, screen);
  AddWrapped(FullLimbos(snapshot), columns, screen);
  screen.resize(std::min(screen.size(), rows));
  std::vector<Lines> sections = {
      StuckJobs(snapshot, columns), OverdueJobs(snapshot, columns),
      BlockedWork(snapshot, columns),
      snapshot.queues.queues().empty() ? Lines() : QueueTable(snapshot.queues),
      WorkerSlots(snapshot, columns)};
  std::erase(sections, Lines());

  const std::vector<size_t> shares =
      AllocateRows(sections, rows - screen.size());
  for (size_t i = 0; i < sections.size(); ++i) {
    if (shares[i] == 0) continue;
    screen.emplace_back();
    std::copy_n(sections[i].begin(), shares[i], std::back_inserter(screen));
    if (shares[i] < sections[i].size() && shares[i] > 1) {
      screen.back() =
          absl::StrCat("(", sections[i].size() - shares[i] + 1, " more lines)");
    }
  }
  for (std::string& line : screen) line = Clip(line, columns);
  return screen;
}

}  // namespace drover::cli
