// Finding the items of a watched folder. Every call may hang.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/feeds/folder/folder_process.pb.h"

namespace drover::feeds {

inline constexpr int kMaxItems = 1'000'000;
inline constexpr int kMaxDepth = 32;

// Only regular files and folders count, and no symbolic link inside the folder
// is followed. Not thread-safe.
class Scanner {
 public:
  // `heartbeat` is called for each file.
  Scanner(wire::ScanOptions scan_options, std::function<void()> heartbeat);
  ~Scanner();

  Scanner(const Scanner&) = delete;
  Scanner& operator=(const Scanner&) = delete;

  wire::Listing Scan();
  // Whether inotify has told of a change since the last scan began.
  bool SawChanges();

  // These throw std::filesystem::filesystem_error.

  // The file or folder at `path` as an item, without its name. Nothing if it is
  // missing, or is a folder with no file that matches.
  std::optional<wire::ScannedItem> Inspect(const std::filesystem::path& path);
  // The files that make the item's version.
  std::vector<std::filesystem::path> FilesOf(const std::filesystem::path& path);

  // Whether a process has a file of the item open for writing. False where that
  // cannot be told: on a network file system, or of another user's file.
  bool BeingWritten(const std::filesystem::path& path);

  const std::filesystem::path& root() const { return root_; }

 private:
  using FileStatus = struct stat;
  // Takes a file's path inside its item, and whether it is part of the version.
  using Visitor =
      std::function<void(const std::string&, const FileStatus&, bool)>;

  bool Matches(const google::protobuf::RepeatedPtrField<std::string>& globs,
               const std::string& name) const;
  bool IsSkipped(const std::string& name) const;
  bool IsOutputFolder(const FileStatus& folder) const;
  void ForEachEntry(
      const std::string& folder, int depth,
      const std::function<void(const std::string&, const FileStatus&)>& take);
  void VisitFolder(const std::string& item, const std::string& inside,
                   bool counts, int depth, const Visitor& visit);
  void VisitItem(const std::string& path, const FileStatus& status,
                 const Visitor& visit);
  std::optional<wire::ScannedItem> Fingerprint(const std::string& path,
                                               const FileStatus& status);
  void FindOutputFolders(const FileStatus& root);
  void ScanFolder(const std::string& prefix, int depth, wire::Listing& listing);

  const wire::ScanOptions scan_options_;
  const std::filesystem::path root_;
  const std::function<void()> heartbeat_;
  std::set<std::pair<dev_t, ino_t>> output_folders_;
  // Negative if the user has no more of them.
  const int inotify_;
  std::set<int> watches_;
  bool scanning_ = false;
  bool saw_changes_ = false;
};

// The error in errno, about `path`.
std::filesystem::filesystem_error LastError(const std::filesystem::path& path);
// "PATH: REASON".
std::string Describe(const std::filesystem::filesystem_error& error);

}  // namespace drover::feeds
