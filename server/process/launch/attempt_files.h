// The files that a helper provides for each command that it runs.
#pragma once

#include <string>

#include "client/base/descriptor.h"
#include "server/process/launch/spawn_request.h"

namespace drover::process {

// Lives in a helper, and serves one command at a time.
class AttemptFiles {
 public:
  // Makes what all of the helper's commands share. Returns 0 or an errno.
  int Open();

  // Makes the files for one command, and names them in its environment. Returns
  // 0 or an errno.
  int Prepare(DecodedCommand& command);
  // Removes what Prepare made. Call it once the command's tree is gone.
  void CleanUp() {}

  // Gives the lines that the command writes to $DROVER_PROGRESS. Reading it
  // never blocks.
  int progress_reader() const { return progress_reader_.get(); }

 private:
  // The helper holds both ends, so a script's open and write never wait or
  // fail.
  Descriptor progress_reader_;
  Descriptor progress_writer_;
  std::string progress_variable_;
};

}  // namespace drover::process
