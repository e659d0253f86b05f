// Keeps the server's socket within reach of jobs that are confined or that run
// as another user. The server gives all of those the scope `submit`.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <utility>

#include "client/base/mutex.h"
#include "server/worker/job_rights.h"

namespace drover {

// A mount namespace shows a subfolder in place of the data folder, so that gets
// a hard link to the socket. The user of the server's `run_as` gets ACL
// entries, to use the socket and to pass through the data folder. A task's user
// does not, because it could then submit commands that run as the server's
// user. Thread-safe.
class SocketForJobs {
 public:
  explicit SocketForJobs(std::filesystem::path socket)
      : socket_(std::move(socket)) {}
  // Removes the link, unless it is to a socket that is still there.
  ~SocketForJobs();

  void SetUser(const JobRights& rights);

  // Call this whenever the socket may have been made anew. It may hang.
  void Refresh();

 private:
  std::filesystem::path link_path() const;

  const std::filesystem::path socket_;
  Mutex mutex_;
  std::optional<uid_t> user_ DROVER_GUARDED_BY(mutex_);
  // The user that the socket's ACL was last written for.
  std::optional<uid_t> admitted_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
