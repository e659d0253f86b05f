#include "server/store/sqlite/commit_mark.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/store/sqlite/file_system.h"
#include "server/store/sqlite/row_checksum.h"

namespace drover {
namespace {

// The contents of the file: the mark's three fields and their checksum, all
// little-endian.
using MarkWords = std::array<uint64_t, 4>;

MarkWords WordsOf(const CommitMark& mark) {
  RowChecksum sum;
  sum.Add(mark.store_id);
  sum.Add(mark.commits);
  sum.Add(mark.last_job.value());
  return {htole64(mark.store_id), htole64(mark.commits),
          htole64(mark.last_job.value()), htole64(sum.value())};
}

}  // namespace

absl::StatusOr<std::optional<CommitMark>> ReadCommitMark(
    const std::filesystem::path& file) {
  const Descriptor fd(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid() && errno == ENOENT) return std::nullopt;
  if (!fd.valid()) return FileError("open", file);
  MarkWords words{};
  if (read(fd.get(), words.data(), sizeof(words)) < 0)
    return FileError("read", file);
  if (words == MarkWords{}) return std::nullopt;
  const CommitMark mark{static_cast<uint32_t>(le64toh(words[0])),
                        static_cast<int64_t>(le64toh(words[1])),
                        JobId(static_cast<int64_t>(le64toh(words[2])))};
  if (words == WordsOf(mark)) return mark;
  return absl::DataLossError(Printable(file.native()) +
                             " is damaged; remove it to go on as after a "
                             "restore");
}

absl::Status CommitMarkFile::Open(const std::filesystem::path& file) {
  file_ = file;
  fd_ = Descriptor(open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!fd_.valid()) return FileError("open", file);
  return SyncFolder(std::filesystem::absolute(file).parent_path());
}

absl::Status CommitMarkFile::Write(const CommitMark& mark) {
  const MarkWords words = WordsOf(mark);
  if (pwrite(fd_.get(), words.data(), sizeof(words), 0) < 0)
    return FileError("write", file_);
  return absl::OkStatus();
}

absl::Status CommitMarkFile::WriteAndSync(const CommitMark& mark) {
  DROVER_RETURN_IF_ERROR(Write(mark));
  if (fdatasync(fd_.get()) != 0) return FileError("sync", file_);
  return absl::OkStatus();
}

}  // namespace drover
