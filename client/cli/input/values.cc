#include "client/cli/input/values.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/base/quantities.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "client/cli/input/lines.h"

namespace drover::cli {
namespace {

absl::Status InvalidValue(const std::string& flag, const std::string& what,
                          absl::string_view text) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s takes %s, not \"%s\"", flag, what, text));
}

// Makes an error of client/base/quantities.h name the flag and its text.
template <typename Value>
absl::StatusOr<Value> NamingFlag(const std::string& flag,
                                 const std::string& text,
                                 absl::StatusOr<Value> value) {
  if (value.ok()) return value;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s %s, not \"%s\"", flag, value.status().message(), text));
}

}  // namespace

absl::StatusOr<Duration> ParseDuration(const std::string& flag,
                                       const std::string& text) {
  return NamingFlag(flag, text, drover::ParseDuration(text));
}

absl::StatusOr<double> ParseCpus(const std::string& flag,
                                 const std::string& text) {
  return NamingFlag(flag, text, drover::ParseCpus(text));
}

absl::StatusOr<int64_t> ParseMemory(const std::string& flag,
                                    const std::string& text) {
  return NamingFlag(flag, text, drover::ParseMemory(text));
}

absl::StatusOr<absl::Time> ParseTime(const std::string& flag,
                                     const std::string& text,
                                     const absl::StatusOr<NamedZone>& zone) {
  constexpr absl::civil_year_t kFirstYear = 1970;
  constexpr absl::civil_year_t kLastYear = 9999;
  for (const std::string format :
       {"%Y-%m-%d%ET%H:%M:%E*S", "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d%ET%H:%M",
        "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    absl::Time time;
    const bool has_offset =
        format != "%Y-%m-%d" &&
        absl::ParseTime(format + "%Ez", text, &time, nullptr);
    if (!has_offset && !absl::ParseTime(format, text, &time, nullptr)) continue;
    // A time without an offset was parsed as UTC, so this is what was typed.
    const absl::CivilSecond civil = absl::UTCTimeZone().At(time).cs;
    if (civil.year() < kFirstYear || civil.year() > kLastYear) break;
    if (has_offset) return time;
    if (!zone.ok()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s needs an offset such as +01:00, as %s", flag,
                          zone.status().message()));
    }
    const absl::TimeZone::TimeInfo local = zone->rules.At(civil);
    if (local.kind == local.UNIQUE) return local.pre;
    return InvalidValue(
        flag,
        "an offset such as +01:00 with a time that the clocks skip or repeat",
        text);
  }
  return InvalidValue(
      flag, "a time such as \"2030-01-31 18:00\" or 2030-01-31T17:00:00Z",
      text);
}

absl::Status CheckUtf8(const std::string& flag, const std::string& text) {
  return IsUtf8(text) ? absl::OkStatus()
                      : InvalidValue(flag, "UTF-8 text", text);
}

absl::Status ParseLabels(const std::string& flag,
                         const std::vector<std::string>& entries,
                         Labels& labels) {
  for (const std::string& entry : entries) {
    DROVER_RETURN_IF_ERROR(CheckUtf8(flag, entry));
    const size_t equals = entry.find('=');
    if (equals == 0 || equals == entry.npos) {
      return InvalidValue(flag, "KEY=VALUE", entry);
    }
    labels[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::JobFilter> ParseFilter(const FilterFlags& flags) {
  v1::JobFilter filter;
  for (const std::string& list : flags.states) {
    for (const absl::string_view name : absl::StrSplit(list, ',')) {
      v1::Job::State state = v1::Job::STATE_UNSPECIFIED;
      if (!v1::Job::State_Parse(absl::AsciiStrToUpper(name), &state) ||
          state == v1::Job::STATE_UNSPECIFIED) {
        return InvalidValue(
            "--state",
            "accepted, started, stuck, completed, failed or cancelled", name);
      }
      filter.add_states(state);
    }
  }
  // An empty name probably comes from a shell variable that is not set. In the
  // filter it would mean every queue.
  if (flags.queue == "") return InvalidValue("--queue", "a queue's name", "");
  filter.set_queue(flags.queue.value_or(""));
  DROVER_RETURN_IF_ERROR(CheckUtf8("--queue", filter.queue()));
  DROVER_RETURN_IF_ERROR(
      ParseLabels("--label", flags.labels, *filter.mutable_labels()));
  for (const std::string& entry : flags.labels) {
    const size_t equals = entry.find('=');
    const std::string key = entry.substr(0, equals);
    if (filter.labels().at(key) == entry.substr(equals + 1)) continue;
    return absl::InvalidArgumentError(
        "--label gives " + key +
        " two values, and a job must meet every --label");
  }
  return filter;
}

absl::StatusOr<bool> ChoosesByFilter(const Invocation& invocation) {
  const bool by_filter = invocation.all || !invocation.filter.empty();
  const bool by_ids = !invocation.ids.empty();
  if (by_filter != by_ids) return by_filter;
  return absl::InvalidArgumentError(
      "give either ids, or a filter (--state, --queue, --label or --all)");
}

absl::StatusOr<client::JobId> ParseId(const std::string& text) {
  client::JobId id = 0;
  if (absl::SimpleAtoi(text, &id) && id > 0) return id;
  return absl::InvalidArgumentError("\"" + text + "\" is not a job's id");
}

absl::StatusOr<std::vector<client::JobId>> ParseIds(
    const std::vector<std::string>& texts) {
  std::vector<client::JobId> ids;
  const auto add = [&ids](const std::string& text) {
    const absl::StatusOr<client::JobId> id = ParseId(text);
    if (id.ok()) ids.push_back(*id);
    return id.status();
  };
  const auto add_line = [&add](const Line& line) {
    const absl::Status status = add(line.text);
    return status.ok() ? status : LineError(line.number, status.message());
  };
  for (const std::string& text : texts) {
    DROVER_RETURN_IF_ERROR(text == "-" ? ForEachLine("-", add_line)
                                       : add(text));
  }
  return ids;
}

}  // namespace drover::cli
