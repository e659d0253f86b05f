// The fuzz targets. Each passes arbitrary bytes to some of Drover's parsers,
// and throws if a result breaks what the parser promises.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#define DROVER_PROMISE(condition) \
  ((condition) ? void() : throw std::logic_error("broken promise: " #condition))

namespace drover::fuzz {

using Target = void (*)(std::string_view input);

// Returns the targets, each under the name of its folder in corpus/.
const std::map<std::string, Target>& Targets();

// Splits the input. Empty pieces are kept, so there is at least one piece.
std::vector<std::string> Pieces(std::string_view input, char separator = '\n');

// template_targets.cc
void TaskTemplates(std::string_view input);
void ItemTemplates(std::string_view input);
void CronLines(std::string_view input);

// kernel_targets.cc
void ProcFiles(std::string_view input);
void Mountinfo(std::string_view input);
void NetlinkReplies(std::string_view input);
void CgroupFiles(std::string_view input);

// value_targets.cc
void Values(std::string_view input);
void ProgressLines(std::string_view input);
void InputLines(std::string_view input);
void ShownText(std::string_view input);

// record_targets.cc
void PackedRecords(std::string_view input);
void Cursors(std::string_view input);
void ScheduleRequests(std::string_view input);

}  // namespace drover::fuzz
