#include "client/cli/input/map_jobs.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "client/cli/input/job_spec.h"
#include "client/cli/output/text.h"

namespace drover::cli {

std::vector<Item> MapJobs::Take(size_t most) {
  std::vector<Item> items = input_.Take(most);
  for (auto item = items.begin(); item != items.end(); ++item) {
    absl::Status status = RejectInheritedDescriptor(item->text);
    status.Update(command_.Expand(*item).status());
    status.Update(ReserveOutputFiles(*item));
    if (status.ok()) continue;
    input_.Close(
        {status.code(), absl::StrCat(input_.unit(), " ", item->position, ": ",
                                     status.message())});
    items.erase(item, items.end());
    break;
  }
  return items;
}

absl::Status MapJobs::ReserveOutputFiles(const Item& item) {
  for (const auto* name : {&flags_.stdout_file, &flags_.stderr_file}) {
    if (!*name || **name == "/dev/null") continue;
    const std::filesystem::path file = FillIn(**name, item);
    const size_t hash = std::hash<std::string>()(file.lexically_normal());
    const int64_t writer =
        writers_.try_emplace(hash, item.position).first->second;
    if (writer == item.position) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("its job would overwrite ", file.native(),
                     ", which is the output of ", input_.unit(), " ", writer));
  }
  return absl::OkStatus();
}

v1::JobSpec MapJobs::JobFor(const Item& item) const {
  v1::JobSpec job = MakeJob(flags_, command_.Expand(item).value());
  if (flags_.unique_key) {
    const std::string key = FillIn(*flags_.unique_key, item);
    job.set_unique_key(IsUtf8(key) ? key : Printable(key));
  }
  const auto fill_in = [&item](const std::optional<std::string>& name) {
    return name ? std::optional(FillIn(*name, item)) : std::nullopt;
  };
  if (flags_.stdout_file || flags_.stderr_file) {
    SetOutputFiles(fill_in(flags_.stdout_file), fill_in(flags_.stderr_file),
                   *job.mutable_command());
  }
  return job;
}

v1::ScheduleRequest MapJobs::RequestFor(const std::vector<Item>& items,
                                        const v1::JobSpec& defaults) const {
  v1::ScheduleRequest request;
  *request.mutable_defaults() = defaults;
  // JobFor gives each job its own key, with the placeholders filled in.
  request.mutable_defaults()->clear_unique_key();
  for (const Item& item : items) *request.add_jobs() = JobFor(item);
  return request;
}

absl::Status MapJobs::AttributeToItem(const absl::Status& error,
                                      const std::vector<Item>& items,
                                      size_t accepted) const {
  std::vector<int64_t> positions;
  for (const Item& item : std::span(items).subspan(accepted)) {
    positions.push_back(item.position);
  }
  return AttributeToLine(error, positions, input_.unit());
}

}  // namespace drover::cli
