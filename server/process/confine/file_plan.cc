#include "server/process/confine/file_plan.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "server/process/confine/files.h"
#include "server/process/diagnose/mounts.h"

namespace drover::process {
namespace {

// Each visible name costs a mount.
constexpr size_t kMaxNamesInSecretFolder = 64;

bool IsDataFolder(const std::string& folder) {
  return access((folder + "/droverd.lock").c_str(), F_OK) == 0 ||
         access((folder + "/helpers/lock").c_str(), F_OK) == 0;
}

// This also matches the store's journals, and copies such as token.old.
bool IsNameOfDataFile(std::string_view name) {
  constexpr std::array<std::string_view, 7> kPrefixes = {
      "drover.db",      "drover.sock", "droverd.lock", "token",
      "encryption.key", "keys.new",    "helpers"};
  return std::ranges::any_of(kPrefixes, [name](std::string_view prefix) {
    return name.starts_with(prefix);
  });
}

std::string WithoutLinks(const std::string& path) {
  std::set<std::string> ignored;
  std::error_code error;
  return ResolvePath(std::filesystem::absolute(path, error), ignored);
}

void AddFiles(const std::vector<std::string>& paths,
              std::set<std::string>& files, std::set<std::string>& steps) {
  for (const std::string& path : paths) files.insert(ResolvePath(path, steps));
}

void AddDataFolder(const std::string& folder,
                   const std::vector<std::string>& work_folders,
                   FilePlan& plan) {
  const auto [entry, is_new] = plan.data_folders.try_emplace(folder);
  if (!is_new) return;
  const bool jobs_work_here =
      std::ranges::any_of(work_folders, [&](const std::string& work_folder) {
        return IsWithinFolder(work_folder, folder);
      });
  if (jobs_work_here) plan.writable_data_folders.insert(folder);
  for (const std::string& name : NamesIn(folder)) {
    const std::string path = absl::StrCat(folder, "/", name);
    if (IsNameOfDataFile(name)) {
      plan.data_files.push_back(path);
    } else if (jobs_work_here && name != kConfinedFolderName &&
               !plan.hidden_files.contains(path)) {
      entry->second.push_back(name);
    }
  }
}

void AddIfSecretFolder(const std::string& folder,
                       const std::vector<std::string>& work_folders,
                       FilePlan& plan) {
  if (folder == "/" || plan.data_folders.contains(folder)) return;
  const bool can_change = CanChange(folder);
  if (can_change && std::ranges::count(work_folders, folder) > 0) return;
  const std::vector<std::string> names = NamesIn(folder);
  if (names.empty() || names.size() > kMaxNamesInSecretFolder) return;
  std::vector<std::string> visible;
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(folder, "/", name);
    if (plan.hidden_files.contains(path)) continue;
    if (can_change && !plan.read_only_files.contains(path)) return;
    visible.push_back(name);
  }
  plan.secret_folders[folder] = visible;
}

}  // namespace

FilePlan PlanFiles(const ProtectedPaths& paths, const std::string& cwd) {
  FilePlan plan;
  AddFiles(paths.hidden_files, plan.hidden_files, plan.steps);
  AddFiles(paths.read_only_files, plan.read_only_files, plan.steps);
  std::vector<std::string> work_folders;
  work_folders.reserve(paths.work_folders.size() + 1);
  for (const std::string& folder : paths.work_folders)
    work_folders.push_back(WithoutLinks(folder));
  for (const std::string& folder : paths.data_folders) {
    if (IsDataFolder(folder))
      AddDataFolder(ResolvePath(folder, plan.steps), work_folders, plan);
  }
  // The submitter chooses this, so it has no say over the data folders.
  if (!cwd.empty()) work_folders.push_back(WithoutLinks(cwd));
  for (const std::string& file : plan.hidden_files)
    AddIfSecretFolder(ParentOf(file), work_folders, plan);
  for (const std::string& step : plan.steps) {
    if (CanChange(ParentOf(step))) plan.movable_steps.push_back(step);
  }
  return plan;
}

}  // namespace drover::process
