#include "server/store/sqlite/commit_mark.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/store/sqlite/row_checksum.h"

namespace drover {
namespace {

// The three fields and their checksum, little-endian.
using MarkWords = std::array<uint64_t, 4>;

MarkWords WordsOf(const CommitMark& mark) {
  RowChecksum sum;
  sum.Add(mark.store_id);
  sum.Add(mark.commits);
  sum.Add(mark.last_job.value());
  return {htole64(mark.store_id), htole64(mark.commits),
          htole64(mark.last_job.value()), htole64(sum.value())};
}

absl::Status FileError(const char* verb, const std::filesystem::path& file) {
  const int cause = errno;
  return absl::ErrnoToStatus(
      cause, std::string("cannot ") + verb + " " + Printable(file.native()));
}

}  // namespace

absl::StatusOr<std::optional<CommitMark>> ReadCommitMark(
    const std::filesystem::path& file) {
  const int fd = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0 && errno == ENOENT) return std::nullopt;
  if (fd < 0) return FileError("open", file);
  const absl::Cleanup closer = [fd] { close(fd); };
  MarkWords words{};
  if (read(fd, words.data(), sizeof(words)) < 0) return FileError("read", file);
  if (words == MarkWords{}) return std::nullopt;
  const CommitMark mark{static_cast<uint32_t>(le64toh(words[0])),
                        static_cast<int64_t>(le64toh(words[1])),
                        JobId(static_cast<int64_t>(le64toh(words[2])))};
  if (words == WordsOf(mark)) return mark;
  return absl::DataLossError(Printable(file.native()) +
                             " is damaged; remove it to go on as after a "
                             "restore");
}

absl::StatusOr<std::unique_ptr<CommitMarkFile>> CommitMarkFile::Open(
    const std::filesystem::path& file) {
  const int fd = open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return FileError("open", file);
  std::unique_ptr<CommitMarkFile> marker(new CommitMarkFile(file, fd));
  DROVER_RETURN_IF_ERROR(
      SyncFolder(std::filesystem::absolute(file).parent_path()));
  return marker;
}

CommitMarkFile::~CommitMarkFile() { close(fd_); }

absl::Status CommitMarkFile::Write(const CommitMark& mark) {
  const MarkWords words = WordsOf(mark);
  if (pwrite(fd_, words.data(), sizeof(words), 0) < 0)
    return FileError("write", file_);
  return absl::OkStatus();
}

absl::Status CommitMarkFile::WriteAndSync(const CommitMark& mark) {
  DROVER_RETURN_IF_ERROR(Write(mark));
  if (fdatasync(fd_) != 0) return FileError("sync", file_);
  return absl::OkStatus();
}

absl::Status SyncFolder(const std::filesystem::path& folder) {
  const int fd = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // A folder that may be written need not be readable.
  if (fd < 0 && errno == EACCES) return absl::OkStatus();
  if (fd < 0) return FileError("open", folder);
  const absl::Cleanup closer = [fd] { close(fd); };
  // Some file systems have no such thing.
  if (fsync(fd) != 0 && errno != EINVAL) return FileError("sync", folder);
  return absl::OkStatus();
}

}  // namespace drover
