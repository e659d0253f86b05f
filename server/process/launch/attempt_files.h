// The files that a helper provides for each command that it runs.
#pragma once

#include <string>

#include "client/base/descriptor.h"
#include "server/process/confine/scratch_folder.h"
#include "server/process/launch/spawn_request.h"

namespace drover::process {

// Lives in a helper, and serves one command at a time.
class AttemptFiles {
 public:
  // Makes what all of the helper's commands share. Returns 0 or an errno.
  int Open();

  // Makes the files for one command, and names them in its environment. If they
  // cannot be made, the command still runs, since it may not need them. Returns
  // 0 or an errno.
  int Prepare(DecodedCommand& command);
  // Removes what Prepare made. Call it once the command's tree is gone.
  void CleanUp();

  // Gives the lines that the current command writes to $DROVER_PROGRESS.
  // Reading it never blocks.
  int progress_reader() const {
    return (progress_fifo_.valid() ? progress_fifo_ : progress_reader_).get();
  }

 private:
  // Returns the path of a new FIFO, or that of the null device.
  std::string MakeProgressFifo(const Rights& rights);

  // The helper holds both ends, so a script's open and write never wait or
  // fail. The command reaches the pipe through the helper's /proc folder.
  Descriptor progress_reader_;
  Descriptor progress_writer_;
  std::string pipe_variable_;
  // A command with rights of its own cannot look there, and gets this instead.
  Descriptor progress_fifo_;
  std::string fifo_variable_;

  ScratchFolder scratch_;
  std::string scratch_variable_;
  bool has_scratch_ = false;
  // Whether the scratch folder may go to the next command if it is untouched.
  bool may_reuse_scratch_ = false;
};

}  // namespace drover::process
