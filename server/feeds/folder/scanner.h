// Finds the items in a watched folder. Any call may hang on the file system, so
// this runs only in the folder's child process.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "client/base/descriptor.h"
#include "server/feeds/folder/wire.pb.h"

namespace drover::feeds {

inline constexpr int kMaxItems = 1'000'000;
inline constexpr int kMaxDepth = 32;

// Only regular files and folders can be items, and symbolic links inside the
// folder are not followed. Not thread-safe.
class Scanner {
 public:
  // `heartbeat` is called for each file.
  Scanner(wire::ScanOptions scan_options, std::function<void()> heartbeat);

  // Lists the items, and starts inotify watches on the folders that it reads.
  wire::Listing Scan();
  // Whether inotify has reported a change since the last scan began.
  bool SawChanges();

  // Inspect and FilesOf throw std::filesystem::filesystem_error.

  // Describes the file or folder at `path` as an item, leaving the name empty.
  // Returns nothing if it is missing, or is a folder with no matching file.
  std::optional<wire::ScannedItem> Inspect(const std::filesystem::path& path);
  // The item's matching files, from which its version is computed.
  std::vector<std::filesystem::path> FilesOf(const std::filesystem::path& path);

  // Whether a process has one of the item's files open for writing. It is false
  // where that cannot be checked: on a network file system, or for another
  // user's file.
  bool BeingWritten(const std::filesystem::path& path);

  const std::filesystem::path& root() const { return root_; }

 private:
  using FileStatus = struct stat;
  // Receives a file's path inside its item, its status, and whether the file
  // counts towards the version.
  using Visitor =
      std::function<void(const std::string&, const FileStatus&, bool)>;

  bool Matches(const google::protobuf::RepeatedPtrField<std::string>& globs,
               const std::string& name) const;
  bool IsSkipped(const std::string& name) const;
  bool IsOutputFolder(const FileStatus& folder) const;
  void ForEachEntry(
      const std::string& folder, int depth,
      const std::function<void(const std::string&, const FileStatus&)>& take);
  // `inside` is the folder's path within the item. `counts` is false under a
  // skipped folder, whose files do not count towards the version.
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
  // The `output` folder and the destinations, which are never scanned.
  std::set<std::pair<dev_t, ino_t>> output_folders_;
  // Invalid if the user has reached the limit on inotify instances.
  const Descriptor inotify_;
  std::set<int> watches_;
  bool scanning_ = false;
  bool saw_changes_ = false;
};

// Makes an exception from errno and `path`.
std::filesystem::filesystem_error LastError(const std::filesystem::path& path);

}  // namespace drover::feeds
