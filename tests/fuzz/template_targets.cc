// Fuzz targets for command templates and cron lines.

#include <algorithm>
#include <array>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/input/item_template.h"
#include "client/cli/output/text.h"
#include "server/feeds/cron/cron_schedule.h"
#include "server/model/task_template.h"
#include "tests/fuzz/targets.h"

namespace drover::fuzz {
namespace {

constexpr char kHostileWord[] = "-c '\"$(x)`y` {1} {args} {} \\\n";

void CheckFieldsInUtc(const std::string& text, absl::CivilSecond reading) {
  std::vector<std::string> fields =
      absl::StrSplit(text, absl::ByAnyChar(" \t\n\v\f\r"), absl::SkipEmpty());
  if (fields.size() == 5) fields.insert(fields.begin(), "0");
  if (fields.size() != 6) return;
  // A day of the month need not hold if a weekday is given too.
  if (!fields[5].starts_with('*')) fields[3] = "*";
  const std::array values = {reading.second(), reading.minute(), reading.hour(),
                             reading.day(), reading.month()};
  for (size_t i = 0; i < values.size(); ++i) {
    int number = 0;
    if (absl::SimpleAtoi(fields[i], &number))
      DROVER_PROMISE(values[i] == number);
    if (fields[i].starts_with("*/") &&
        absl::SimpleAtoi(fields[i].substr(2), &number))
      DROVER_PROMISE((values[i] - (i < 3 ? 0 : 1)) % number == 0);
  }
}

}  // namespace

// The input has one word of the template on each line.
void TaskTemplates(std::string_view input) {
  TaskTemplate task{.command = Pieces(input), .options_in_args = true};
  if (!task.Validate().ok()) return;
  const Arity arity = task.arity();
  const auto expand = [&](size_t count, const std::string& argument) {
    return task.Expand(std::vector(count, argument));
  };
  DROVER_PROMISE(expand(arity.required + 1, "1").ok() == arity.takes_more);
  DROVER_PROMISE(arity.required == 0 || !expand(arity.required - 1, "1").ok());

  // A number is taken in any place, and this one shows where the arguments go.
  const std::string mark = "90817263545362718";
  if (input.find_first_of("89") != input.npos) return;
  const size_t count = arity.required + (arity.takes_more ? 1 : 0);
  const std::vector<std::string> marked = expand(count, mark).value();
  const auto literal = expand(count, kHostileWord);
  DROVER_PROMISE(marked[0].find(mark) == std::string::npos);
  if (marked.size() > 2 && marked[1] == "-c" &&
      (marked[0] == "sh" || marked[0] == "python")) {
    DROVER_PROMISE(marked[2].find(mark) == std::string::npos);
  }
  if (!literal.ok()) return;
  DROVER_PROMISE(literal->size() == marked.size());
  for (size_t i = 0; i < marked.size(); ++i) {
    DROVER_PROMISE((*literal)[i] ==
                   absl::StrReplaceAll(marked[i], {{mark, kHostileWord}}));
  }

  task.options_in_args = false;
  const std::vector<std::string> guarded = expand(count, kHostileWord).value();
  bool after_dashes = false;
  for (size_t i = 0; i < marked.size(); ++i) {
    DROVER_PROMISE(guarded[i] ==
                   (marked[i].starts_with(mark) && !after_dashes ? "./" : "") +
                       (*literal)[i]);
    after_dashes = after_dashes || marked[i] == "--";
  }
}

// A script, and after a NUL an item. Nothing is run.
void ItemTemplates(std::string_view input) {
  using Form = cli::ItemTemplate::Form;
  const std::vector<std::string> pieces = Pieces(input, '\0');
  const std::string& script = pieces.front();
  const cli::Item item{.sequence = 7,
                       .text = pieces.size() > 1 ? pieces[1] : kHostileWord};

  const std::vector<std::string> words =
      cli::ItemTemplate::Make({script}, Form::kTaskArguments)
          ->Expand(item)
          .value();
  DROVER_PROMISE(words.size() == (cli::HasPlaceholder(script) ? 1 : 2));
  DROVER_PROMISE(words.size() == 1 ||
                 (words[0] == script && words[1] == item.text));
  DROVER_PROMISE(cli::FillIn("<{}>", item) == "<" + item.text + ">");
  DROVER_PROMISE(item.text.starts_with(cli::FillIn("{.}", item)) &&
                 item.text.ends_with(cli::FillIn("{/}", item)));

  const auto shell = cli::ItemTemplate::Make({script}, Form::kScript);
  DROVER_PROMISE(shell.ok() || absl::IsInvalidArgument(shell.status()));
  if (!shell.ok() || !shell->Expand(item).ok()) return;
  const std::vector<std::string> argv = shell->Expand(item).value();
  DROVER_PROMISE(argv.size() >= 3 && argv.size() <= 10 && argv[1] == "-c");
  DROVER_PROMISE(argv[2] ==
                 shell->Expand({.sequence = 1, .text = "2"}).value()[2]);
  DROVER_PROMISE(argv[2].find('\0') == std::string::npos);
  const std::string shown =
      absl::StrReplaceAll(shell->ShowScript(item), {{"\n", " "}, {"\t", " "}});
  DROVER_PROMISE(Printable(shown) == shown);
}

// The input's hash picks the times.
void CronLines(std::string_view input) {
  const std::string text(input);
  const auto schedule = feeds::CronSchedule::Parse(text);
  DROVER_PROMISE(schedule.ok() || absl::IsInvalidArgument(schedule.status()));
  if (!schedule.ok()) return;
  const size_t hash = std::hash<std::string>()(text);
  // Clocks that change by an hour, by half an hour, at midnight, and by a day.
  for (const char* name : {"UTC", "America/New_York", "Australia/Lord_Howe",
                           "America/Havana", "Pacific/Apia"}) {
    absl::TimeZone zone;
    DROVER_PROMISE(absl::LoadTimeZone(name, &zone));
    absl::Time after =
        absl::FromUnixSeconds(static_cast<int64_t>(hash % 4'200'000'000));
    if (absl::TimeZone::CivilTransition change;
        zone.NextTransition(after, &change))
      after = zone.At(change.to).trans +
              absl::Milliseconds(static_cast<int64_t>(hash % 14'400'000) -
                                 10'800'000);
    for (int run = 0; run < 3; ++run) {
      const absl::Time next = schedule->Next(after, zone);
      DROVER_PROMISE(next > after && next - after < absl::Hours(24) * 366 * 41);
      // Asking at any time in between must give the same next run.
      DROVER_PROMISE(schedule->Next(after + (next - after) / 2, zone) == next);
      DROVER_PROMISE(schedule->Next(next - absl::Nanoseconds(1), zone) == next);
      if (zone == absl::UTCTimeZone()) CheckFieldsInUtc(text, zone.At(next).cs);
      after = next;
    }
  }
}

}  // namespace drover::fuzz
