// A client's tie to the jobs that it waits for.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "drover/client.h"

namespace drover::client {

// While this exists, the server removes none of the jobs that it keeps, even
// across a restart. `Attach` in work_manager.proto has the rules.
// It has one thread and one stream. Thread-safe.
class Attachment {
 public:
  // Runs on the attachment's thread, and should not block.
  using NoticeListener = std::function<void(const v1::AttachmentNotice&)>;

  // Keeps `existing` from the start.
  explicit Attachment(const Client& client,
                      std::span<const JobId> existing = {},
                      NoticeListener on_notice = {});
  ~Attachment();

  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;

  // For `JobSpec.attachment`, and for the requests to watch and read its jobs.
  const std::string& name() const;

  // Call it with the jobs that have been scheduled under that name.
  void Keep(std::span<const JobId> scheduled);
  // The server is told of releases in batches.
  void Release(JobId id);

  // Tries once, as a worker asks again for a piece that is lost.
  absl::Status SendInput(const v1::InputPiece& piece,
                         const std::stop_token& stop = {});
  // Waits a few seconds at most. After an error the server is told later.
  absl::Status SetSuspended(bool suspended);
  // Ends it now, as the destructor does. A listener must not call it.
  void Detach();

 private:
  class Keeper;

  std::unique_ptr<Keeper> keeper_;
};

}  // namespace drover::client
