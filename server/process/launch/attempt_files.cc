#include "server/process/launch/attempt_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace drover::process {
namespace {

constexpr char kProgressPrefix[] = "DROVER_PROGRESS=";
// Nothing can be at this path. An unset variable would make a script write to,
// or empty, the root folder.
constexpr char kNoScratchFolder[] = "/dev/null/no-room-for-a-scratch-folder";

}  // namespace

int AttemptFiles::Open() {
  std::array<int, 2> ends;
  if (pipe2(ends.data(), O_NONBLOCK) != 0) return errno;
  progress_reader_ = Descriptor(ends[0]);
  progress_writer_ = Descriptor(ends[1]);
  pipe_variable_ =
      absl::StrCat(kProgressPrefix, "/proc/", getpid(), "/fd/", ends[1]);
  return 0;
}

int AttemptFiles::Prepare(DecodedCommand& command) {
  if (!command.wants_scratch_folder) {
    command.SetVariable(pipe_variable_.c_str());
    return 0;
  }
  const std::optional<Rights>& rights = command.rights;
  may_reuse_scratch_ = !rights;
  has_scratch_ = scratch_.Acquire();
  if (has_scratch_ && rights && rights->user && !scratch_.GiveTo(*rights->user))
    CleanUp();
  scratch_variable_ =
      absl::StrCat(kScratchVariablePrefix,
                   has_scratch_ ? scratch_.path() : kNoScratchFolder);
  command.SetVariable(scratch_variable_.c_str());
  if (rights) fifo_variable_ = kProgressPrefix + MakeProgressFifo(*rights);
  command.SetVariable((rights ? fifo_variable_ : pipe_variable_).c_str());
  return 0;
}

std::string AttemptFiles::MakeProgressFifo(const Rights& rights) {
  const std::string path = scratch_.holder_path() + "/progress";
  if (has_scratch_ && mkfifo(path.c_str(), S_IRUSR | S_IWUSR) == 0) {
    Descriptor fifo(open(path.c_str(), O_RDWR | O_NONBLOCK | O_NOFOLLOW));
    // Another job of this user may have put a file of its choice there.
    struct stat status = {};
    if (fstat(fifo.get(), &status) == 0 && S_ISFIFO(status.st_mode) &&
        (!rights.user || fchown(fifo.get(), rights.user->uid, -1) == 0))
      progress_fifo_ = std::move(fifo);
  }
  return progress_fifo_.valid() ? path : "/dev/null";
}

void AttemptFiles::CleanUp() {
  progress_fifo_ = Descriptor();
  if (!std::exchange(has_scratch_, false)) return;
  may_reuse_scratch_ ? scratch_.Release() : scratch_.Remove();
}

}  // namespace drover::process
