// How the caller of Launcher::Run hears from its command.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "server/process/command.h"
#include "server/process/launch/helper.h"

namespace drover::process {

// These are called on the thread that called Launcher::Run, with no lock held.
// Any may be empty. Any may block, and the command can still be stopped. They
// must not throw.
struct Callbacks {
  // Receives 1 to kMaxOutputChunkBytes bytes, which are valid only during the
  // call. Each stream is delivered in order, and in full before Run returns.
  std::function<void(StandardStream, std::string_view)> on_output;
  // If lines arrive faster than this callback takes them, only the latest is
  // delivered.
  std::function<void(const ProgressReport&)> on_progress;

  // The next two take the place of `on_output`, for a caller that reads the
  // spool itself.

  // Receives the helper before the command is sent to it, and null if that
  // helper has not started the command after all. The command's state and
  // spool stay valid while the caller holds it.
  std::function<void(std::shared_ptr<Helper>)> on_helper;
  // Says that the helper's state may have changed, and how much of the spool
  // can be read.
  std::function<void(const SpoolSizes&)> on_news;
};

}  // namespace drover::process
