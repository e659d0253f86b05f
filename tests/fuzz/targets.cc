#include "tests/fuzz/targets.h"

#include "absl/strings/str_split.h"

namespace drover::fuzz {

const std::map<std::string, Target>& Targets() {
  static const std::map<std::string, Target> kTargets = {
      {"cgroup", CgroupFiles},
      {"cron", CronLines},
      {"cursor", Cursors},
      {"item_template", ItemTemplates},
      {"lines", InputLines},
      {"mountinfo", Mountinfo},
      {"netlink", NetlinkReplies},
      {"packed", PackedRecords},
      {"proc", ProcFiles},
      {"progress", ProgressLines},
      {"schedule", ScheduleRequests},
      {"task_template", TaskTemplates},
      {"text", ShownText},
      {"values", Values}};
  return kTargets;
}

std::vector<std::string> Pieces(std::string_view input, char separator) {
  return absl::StrSplit(std::string(input), separator);
}

}  // namespace drover::fuzz
