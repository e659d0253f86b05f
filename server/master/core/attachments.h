// Tracks attachments. An attachment is a client's named tie to its jobs:
// retention keeps those jobs and their unread output, and workers' notices
// about them are forwarded to the client.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "client/base/mutex.h"
#include "drover/v1/work_manager.pb.h"
#include "server/master/core/call.h"
#include "server/master/core/core_context.h"
#include "server/model/attachment.h"

namespace drover {

// An attachment outlives its client's connection by a linger time, so that the
// client can reconnect. It is written to the store as saved state only once it
// is a second old, and then at most once a second, so a quick `drover run`
// costs no extra commit. Only suspending and resuming are written at once. A
// crash may therefore lose an attachment, so after a start every client gets a
// few seconds to attach again. Thread-safe.
class Attachments {
 public:
  explicit Attachments(CoreContext& context) : context_(context) {}

  // Loads the stored attachments, which blocks on the store. Then starts the
  // timer that expires and saves attachments.
  absl::Status Start();
  // Ends every open stream with UNAVAILABLE, and refuses later calls.
  void Stop();

  std::shared_ptr<Stream<v1::AttachResponse>> Attach(
      const v1::AttachRequest& request);
  // Handles the UpdateAttachment call, except that the caller must forward the
  // request's `input` to the worker.
  void Update(const v1::UpdateAttachmentRequest& request,
              const Done<v1::UpdateAttachmentResponse>& done);
  // Adds newly scheduled jobs to the attachment, which is created if need be.
  void Keep(const std::string& name, std::span<const JobId> jobs);
  // Records that the client is reading this attempt, so that retention keeps
  // its output and that of later attempts.
  void NoteReading(const std::string& name, JobId job, int32_t attempt);

  // Forwards a worker's notice to the client, if it is connected. Returns false
  // if the attachment has ended, so that the client will not come back.
  bool Notify(const std::string& name, const v1::AttachmentNotice& notice);

  // Whether the master has started so recently that clients may still attach
  // again.
  bool awaiting_clients() const;
  // Returns those of `jobs` that some attachment keeps. Both lists are sorted.
  std::vector<JobId> KeptAmong(std::span<const JobId> jobs) const;
  // `old_attempts` gives, for each job, the attempt before which retention will
  // remove output. This lowers it to the earliest attempt that is being read.
  void RetainUnreadAttempts(std::map<JobId, int32_t>& old_attempts) const;
  // Returns the jobs up to `last` that the attachment keeps, or NOT_FOUND if it
  // has ended.
  absl::StatusOr<std::vector<JobId>> JobsOf(const std::string& name,
                                            JobId last) const;
  // Returns the first `limit` jobs that the attachment keeps, if it exists.
  std::vector<JobId> FirstJobsOf(const std::string& name, size_t limit) const;

 private:
  class NoticeStream;

  struct Entry {
    JobIdRanges kept;
    // The attempt of each job whose output the client is reading.
    std::map<JobId, int32_t> reading;
    // The client has suspended its jobs: commands are stopped, and no job
    // starts.
    bool suspended = false;
    Duration linger{0};
    std::weak_ptr<NoticeStream> stream;
    // When the attachment expires. Unset until the stream is known to be
    // closed.
    std::optional<SteadyTime> ends_at;
    SteadyTime created_at;
    SteadyTime last_contact;
    bool has_saved_state = false;
  };
  using Entries = std::map<std::string, Entry>;

  // Finds or creates the entry, and records that its client is alive.
  absl::StatusOr<Entry*> RecordContact(const std::string& name)
      DROVER_REQUIRES(mutex_);
  // Ends an attachment. Its saved state is deleted with the next write.
  Entries::iterator EraseEntry(Entries::iterator entry) DROVER_REQUIRES(mutex_);

  absl::Status Connect(const v1::AttachRequest& request,
                       const std::shared_ptr<NoticeStream>& stream);
  absl::Status ApplyUpdate(const v1::UpdateAttachmentRequest& request);
  // Expires attachments and saves the changed ones, once a second.
  void Tick();
  // Writes or deletes the saved states that are out of date. It skips an
  // attachment that is under a second old, unless it is suspended or already
  // stored.
  void WriteSavedStates(const Done<Reply>& done);

  CoreContext& context_;
  mutable Mutex mutex_;
  Entries entries_ DROVER_GUARDED_BY(mutex_);
  // The names of the attachments whose saved state is out of date.
  std::set<std::string> dirty_ DROVER_GUARDED_BY(mutex_);
  SteadyTime awaiting_until_ DROVER_GUARDED_BY(mutex_);
  bool stopped_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover
