// The clients that are attached, and the jobs that each still needs.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/call.h"
#include "server/master/core/call_context.h"
#include "server/model/attachment.h"
#include "server/model/saved_state.h"

namespace drover {

// An attachment that has lived for a second is written to the store as a memo,
// and again at most once a second, so a quick `drover run` costs no commit. To
// cover what a crash may have lost, every client gets a few seconds after a
// start in which to come back. Thread-safe.
class Attachments {
 public:
  using SavedStateWriter =
      std::function<void(std::vector<SavedStateWrite>, Done<std::monostate>)>;

  Attachments(const CallContext& context, SavedStateWriter write_saved_states)
      : context_(context), write_saved_states_(std::move(write_saved_states)) {}

  // Restores the attachments that the store has, and then looks after them
  // until the context's alarms stop. Blocks on the store.
  absl::Status Start();
  // Ends every stream, now and later.
  void Stop();

  std::shared_ptr<Stream<v1::AttachResponse>> Attach(
      const v1::AttachRequest& request);
  // Does all but pass on the request's `input`.
  void Update(const v1::UpdateAttachmentRequest& request,
              const Done<v1::UpdateAttachmentResponse>& done);
  // For jobs that have been scheduled with that name.
  void Keep(const std::string& name, std::span<const JobId> jobs);
  // Spares the output of this attempt and later ones.
  void NoteReading(const std::string& name, JobId job, int32_t attempt);

  // Passes the notice on if the client is connected. False if it has gone for
  // good.
  bool Notify(const std::string& name, const v1::AttachmentNotice& notice);

  // Whether clients may still be coming back after a start.
  bool awaiting_clients() const;
  // Of these sorted jobs, the ones that are kept. Sorted.
  std::vector<JobId> KeptAmong(std::span<const JobId> jobs) const;
  // Lowers each job's attempt to the one that is being read.
  void RetainUnreadAttempts(std::map<JobId, int32_t>& old_attempts) const;
  // The jobs up to `last` that it keeps. NOT_FOUND if it has ended.
  absl::StatusOr<std::vector<JobId>> JobsOf(const std::string& name,
                                            JobId last) const;

 private:
  class NoticeStream;

  struct Entry {
    JobIdRanges kept;
    std::map<JobId, int32_t> reading;
    bool suspended = false;
    Duration linger{0};
    std::weak_ptr<NoticeStream> stream;
    // When it ends. None while the stream is thought to be open.
    std::optional<SteadyTime> ends_at;
    SteadyTime created_at;
    SteadyTime last_contact;
    bool has_saved_state = false;
  };
  using Entries = std::map<std::string, Entry>;

  // These need mutex_. The first makes the entry if there is none.
  absl::StatusOr<Entry*> RecordContact(const std::string& name);
  Entries::iterator EraseEntry(Entries::iterator entry);

  absl::Status Connect(const v1::AttachRequest& request,
                       const std::shared_ptr<NoticeStream>& stream);
  absl::Status ApplyUpdate(const v1::UpdateAttachmentRequest& request);
  void Tick();
  // Writes the memos that are out of date, but for those of new attachments.
  void WriteSavedStates(const Done<std::monostate>& done);

  const CallContext context_;
  const SavedStateWriter write_saved_states_;
  // Held while memos are chosen and handed over, which keeps them in order.
  std::mutex write_mutex_;

  mutable std::mutex mutex_;
  // All guarded by mutex_.
  Entries entries_;
  // The names whose memos are out of date.
  std::set<std::string> dirty_;
  SteadyTime awaiting_until_;
  bool stopped_ = false;
};

}  // namespace drover
