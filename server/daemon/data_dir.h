// The server's data folder: the paths of its files, and the lock that keeps a
// second server out.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "drover/paths.h"

namespace drover {

class DataDir {
 public:
  static constexpr char kKeyFileName[] = "encryption.key";

  // Creates the folder if needed, and locks it until the DataDir is destroyed.
  // If the folder is in use, the error names the process. A new or empty folder
  // gets mode 0700, and any other keeps its mode.
  static absl::StatusOr<std::unique_ptr<DataDir>> Acquire(
      const std::filesystem::path& folder);

  ~DataDir();

  // If the lock file has been removed, creates and locks it again, so that no
  // second server can start. Only one thread at a time may call this.
  absl::Status RelockIfRemoved();

  // These paths are all absolute.
  std::filesystem::path socket() const { return path_ / kSocketFileName; }
  std::filesystem::path token() const { return path_ / kTokenFileName; }
  std::filesystem::path encryption_key() const { return path_ / kKeyFileName; }
  std::filesystem::path database() const { return path_ / "drover.db"; }
  std::filesystem::path helpers_lock() const { return path_ / "helpers/lock"; }

  // Records that the store has been copied to PostgreSQL. CheckNotCopied fails
  // from then on, because using both copies would run the jobs twice.
  absl::Status MarkCopied() const;
  absl::Status CheckNotCopied() const;

 private:
  explicit DataDir(std::filesystem::path path) : path_(std::move(path)) {}
  std::filesystem::path lock_file() const { return path_ / "droverd.lock"; }
  std::string copied_mark() const { return database().native() + ".copied"; }
  absl::Status Lock();

  const std::filesystem::path path_;
  // The path without symbolic links, once this process has reserved the folder.
  std::filesystem::path real_path_;
  Descriptor lock_;
};

}  // namespace drover
