// A server's private folder, and its claim to it.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace drover {

class DataDir {
 public:
  // Makes the folder if need be, and locks it, or says which process has it. A
  // folder that is new or empty becomes 0700; in any other, only the server's
  // own files are private.
  static absl::StatusOr<std::unique_ptr<DataDir>> Acquire(
      const std::filesystem::path& folder);
  DataDir(const DataDir&) = delete;
  DataDir& operator=(const DataDir&) = delete;
  ~DataDir();

  // If the lock's file has been removed, makes and locks it again, so that no
  // second server can start. For one thread at a time.
  absl::Status RelockIfRemoved();

  // All absolute.
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path socket() const;
  std::filesystem::path token() const;
  std::filesystem::path encryption_key() const {
    return path_ / "encryption.key";
  }
  std::filesystem::path database() const { return path_ / "drover.db"; }
  // A store that has been copied elsewhere is not to be used, or its jobs would
  // run twice.
  absl::Status MarkCopied() const;
  absl::Status CheckNotCopied() const;
  std::filesystem::path helpers_lock() const { return path_ / "helpers.lock"; }

 private:
  explicit DataDir(std::filesystem::path path) : path_(std::move(path)) {}
  std::filesystem::path lock_file() const { return path_ / "droverd.lock"; }
  absl::Status Lock();

  const std::filesystem::path path_;
  int lock_ = -1;
};

}  // namespace drover
