// An attachment ties a client to its jobs, so that the server keeps them until
// the client has read their results.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "drover/client.h"

namespace drover::client {

// While an Attachment exists, the server removes none of the jobs that it
// keeps, even across a restart. `Attach` in work_manager.proto has the rules.
// An Attachment uses one thread and one stream, and is thread-safe.
class Attachment {
 public:
  // Receives what the jobs need from the client, such as more input. It runs on
  // the attachment's thread, and should not block.
  using NoticeListener = std::function<void(const v1::AttachmentNotice&)>;

  // `existing` lists jobs that are already scheduled, and are to be kept too.
  explicit Attachment(const Client& client,
                      std::span<const JobId> existing = {},
                      NoticeListener on_notice = {});
  ~Attachment();

  // The name to put in `JobSpec.attachment`, and in the requests that watch
  // those jobs or read their output.
  const std::string& name() const;

  // Records jobs that were scheduled with this name, so that they are still
  // kept after the client reconnects. Call it after each such Schedule.
  void Keep(std::span<const JobId> scheduled);
  // Lets the server remove the job. Releases are sent in batches.
  void Release(JobId id);

  // Sends a piece of a job's standard input. It does not retry, because the
  // worker asks again for a piece that is lost.
  absl::Status SendInput(const v1::InputPiece& piece,
                         const std::stop_token& stop = {});
  // Suspends or resumes the jobs. It waits a few seconds at most. If it returns
  // an error, the change is sent again later.
  absl::Status SetSuspended(bool suspended);
  // Ends the attachment now, as the destructor does. The jobs go on. A listener
  // must not call this.
  void Detach();

 private:
  struct Keeper;

  std::unique_ptr<Keeper> keeper_;
};

}  // namespace drover::client
