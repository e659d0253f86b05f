#include "client/cli/output/top_view.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/output/describe.h"

namespace drover::cli {
namespace {

void AddWrapped(const std::string& text, size_t columns, Lines& lines,
                const std::string& indent = "") {
  const size_t width = columns - std::min(columns, indent.size());
  for (const std::string& line : Wrap(Printable(text), width))
    lines.push_back(indent + line);
}

std::string Totals(const TopData& snapshot) {
  int64_t stuck = 0;
  int64_t waiting = 0;
  for (const v1::Queue& queue : snapshot.queues.queues()) {
    stuck += queue.stuck();
    waiting += queue.accepted();
  }
  int64_t slots = 0;
  int64_t busy = 0;
  int64_t limbo = 0;
  for (const v1::Worker& worker : snapshot.workers.workers()) {
    slots += worker.slots_size();
    limbo += worker.limbo_size();
    busy += std::ranges::count_if(worker.slots(), [](const v1::Slot& slot) {
      return slot.job_id() != 0;
    });
  }
  return absl::StrFormat("%d stuck, %d/%d slots busy, %d in limbo, %d waiting",
                         stuck, busy, slots, limbo, waiting);
}

Lines StuckJobs(const TopData& snapshot, size_t columns) {
  Lines lines;
  for (const v1::Job& job : snapshot.stuck) {
    lines.push_back(
        absl::StrCat("STUCK ", job.id(), "  ", DescribeWork(job.spec())));
    AddWrapped(job.diagnosis().summary(), columns, lines, "  ");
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
                       "; ", resource.waiting(), " waiting"),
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

Lines WorkerSlots(const TopData& snapshot, size_t columns) {
  Lines lines;
  for (const v1::Worker& worker : snapshot.workers.workers()) {
    AddWrapped(DescribeWorker(worker), columns, lines);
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

Lines RenderTop(const TopData& snapshot, size_t columns, size_t rows) {
  const v1::ServerStatus& server = snapshot.server;
  Lines screen;
  if (!server.store_problem().empty())
    AddWrapped("STORE UNHEALTHY: " + server.store_problem(), columns, screen);
  if (!server.refusal().empty())
    AddWrapped("NEW JOBS ARE REFUSED: " + server.refusal(), columns, screen);
  if (!snapshot.only_server) AddWrapped(Totals(snapshot), columns, screen);
  screen.resize(std::min(screen.size(), rows));
  std::vector<Lines> sections = {
      StuckJobs(snapshot, columns), BlockedWork(snapshot, columns),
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
