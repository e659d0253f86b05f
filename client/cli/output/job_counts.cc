#include "client/cli/output/job_counts.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/base/time.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

void AddCount(const char* separator, int64_t count, const char* name,
              std::string& text) {
  if (count > 0) absl::StrAppend(&text, separator, count, " ", name);
}

}  // namespace

void JobCounts::Update(int64_t id, v1::Job::State state) {
  if (state == v1::Job::STUCK) {
    stuck_.insert(id);
  } else {
    stuck_.erase(id);
  }
  if (state == v1::Job::COMPLETED) ++completed_;
  if (state == v1::Job::FAILED) ++failed_;
  if (state == v1::Job::CANCELLED) ++cancelled_;
}

std::string JobCounts::Bar(
    std::chrono::nanoseconds elapsed, bool growing, size_t width,
    std::optional<std::chrono::nanoseconds> time_left) const {
  using std::chrono::seconds;
  constexpr size_t kFewestCells = 5;
  constexpr size_t kMostCells = 30;
  constexpr size_t kFrame = sizeof("[] ") - 1;
  const double done =
      std::min(1.0, static_cast<double>(finished()) /
                        static_cast<double>(std::max<int64_t>(total_, 1)));

  std::string text = absl::StrCat(finished(), "/", total_, growing ? "+" : "");
  AddCount("  ", std::ssize(stuck_), "stuck", text);
  AddCount("  ", failed_, "failed", text);
  AddCount("  ", cancelled_, "cancelled", text);
  const auto spent = std::chrono::floor<seconds>(elapsed);
  absl::StrAppend(&text, "  ", FormatDuration(spent));
  std::optional<std::chrono::duration<double>> left = time_left;
  // Go by the pace so far, once there has been enough time to measure it.
  if (!left && done > 0 && spent > seconds(1))
    left = spent * ((1 - done) / done);
  // There is no estimate while a job is stuck, as that job may never finish.
  if (!growing && stuck_.empty() && left && *left < std::chrono::years(1)) {
    absl::StrAppend(&text, ", ",
                    FormatDuration(std::chrono::ceil<seconds>(*left)), " left");
  }
  if (width < text.size() + kFrame + kFewestCells) return Clip(text, width);
  const size_t cells = std::min(kMostCells, width - text.size() - kFrame);
  const auto full = static_cast<size_t>(done * static_cast<double>(cells));
  return absl::StrCat("[", std::string(full, '#'),
                      std::string(cells - full, '-'), "] ", text);
}

std::string JobCounts::Summary(std::chrono::nanoseconds elapsed) const {
  std::string text =
      absl::StrCat(Count(total_, "job"), " in ",
                   FormatDuration(std::chrono::floor<Duration>(elapsed)), ": ",
                   completed_, " completed");
  AddCount(", ", failed_, "failed", text);
  AddCount(", ", cancelled_, "cancelled", text);
  AddCount(", ", std::ssize(stuck_), "stuck", text);
  AddCount(", ", total_ - finished() - std::ssize(stuck_), "unfinished", text);
  return text;
}

}  // namespace drover::cli
