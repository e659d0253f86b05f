#include "server/process/launch/attempt_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace drover::process {
namespace {

constexpr char kProgressPrefix[] = "DROVER_PROGRESS=";

}  // namespace

int AttemptFiles::Open() {
  std::array<int, 2> ends;
  if (pipe2(ends.data(), O_NONBLOCK) != 0) return errno;
  progress_reader_ = Descriptor(ends[0]);
  progress_writer_ = Descriptor(ends[1]);
  progress_variable_ =
      absl::StrCat(kProgressPrefix, "/proc/", getpid(), "/fd/", ends[1]);
  return 0;
}

int AttemptFiles::Prepare(DecodedCommand& command) {
  std::erase_if(command.env, [](std::string_view variable) {
    return variable.starts_with(kProgressPrefix);
  });
  command.env.push_back(progress_variable_.c_str());
  return 0;
}

}  // namespace drover::process
