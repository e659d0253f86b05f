#include "server/master/core/assignment_sender.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "client/base/status_macros.h"
#include "server/model/environment.h"
#include "server/model/packed.h"
#include "server/model/size.h"
#include "server/model/spec.h"

namespace drover {
namespace {

// The estimated sizes of a ticket, and of an assignment without its task or
// command.
constexpr size_t kTicketBytes = 20;
constexpr size_t kAssignmentBytes = 64;

constexpr size_t kMaxDecryptedBytes = 8 * kMiB;

int64_t Milliseconds(Duration duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration).count();
}

// A client may give standard input or a payload as text. Workers always get the
// bytes field.
void MoveTextToBytes(v1::JobSpec& spec) {
  if (!spec.command().stdin_text().empty()) {
    v1::Command& command = *spec.mutable_command();
    command.set_allocated_stdin(command.release_stdin_text());
  }
  if (!spec.task().payload_text().empty()) {
    v1::Task& task = *spec.mutable_task();
    task.set_allocated_payload(task.release_payload_text());
  }
}

void CopyTicket(const Ticket& ticket, auto& out) {
  out.set_job_id(ticket.job.value());
  out.set_ticket(ticket.number);
}

// Returns roughly the size of what it has copied.
size_t CopyNames(const SuspectList& suspects,
                 google::protobuf::RepeatedPtrField<std::string>& names) {
  if (suspects == nullptr) return 0;
  constexpr size_t kTagAndLengthBytes = 4;
  size_t bytes = 0;
  for (const std::string& name : *suspects) {
    *names.Add() = name;
    bytes += name.size() + kTagAndLengthBytes;
  }
  return bytes;
}

}  // namespace

AssignmentSender::AssignmentSender(CoreContext& context,
                                   std::span<Commit* const> commits)
    : context_(context) {
  for (const Commit* commit : commits) {
    for (const AcceptedBatch& batch : commit->batches) {
      JobId first = batch.first;
      for (const Submission::Chunk& chunk : batch.submission->chunks) {
        new_specs_.push_back({first, &batch, &chunk});
        first = first + chunk.count;
      }
    }
  }
}

absl::Status AssignmentSender::Send(ChannelId channel_id,
                                    const WorkerUpdate& update) {
  const std::shared_ptr<OpenChannel> channel =
      context_.channels->Find(channel_id);
  if (channel == nullptr) return absl::OkStatus();

  v1::MasterMessage message;
  size_t bytes = 0;
  const auto count_and_send_if_full = [&](size_t more) {
    bytes += more;
    if (bytes < kFullBatchBytes &&
        message.assignments_size() < context_.options.batch_size)
      return;
    channel->worker->Send(std::exchange(message, {}));
    bytes = 0;
  };
  if (update.welcome) {
    v1::Welcome& welcome = *message.mutable_welcome();
    welcome.set_output_credit_bytes(kOutputCreditBytes);
    welcome.set_lease_ms(channel->local ? 0
                                        : Milliseconds(context_.options.lease));
    welcome.set_batch_size(context_.options.batch_size);
    welcome.set_replica_set(context_.store.replica_set());
  }
  if (update.suspects) {
    bytes +=
        kTicketBytes + CopyNames(*update.suspects,
                                 *message.mutable_suspects()->mutable_names());
  }
  for (const Dispatch& dispatch : update.dispatches) {
    DROVER_ASSIGN_OR_RETURN(const BatchDefaults defaults,
                            ReadOwnSpec(dispatch.ticket.job));
    if (const absl::Status decrypted = DecryptAndApplyDefaults(defaults);
        !decrypted.ok()) {
      context_.inputs->Post({input::Undecryptable{
          dispatch.ticket, std::string(decrypted.message())}});
      continue;
    }
    v1::Assignment& assignment = *message.add_assignments();
    FillAssignment(dispatch, assignment);
    bytes +=
        CopyNames(dispatch.allowed_suspects, *assignment.mutable_resources());
    count_and_send_if_full(kAssignmentBytes + dispatch.bytes);
  }
  for (const auto& [ticket, stuck_after] : update.stuck_limits) {
    v1::StuckLimit& limit = *message.add_stuck_limits();
    CopyTicket(ticket, limit);
    limit.set_stuck_after_ms(Milliseconds(stuck_after));
    count_and_send_if_full(2 * kTicketBytes);
  }
  for (const Ticket& stop : update.stops) {
    v1::Ticket& sent = *message.add_stops();
    CopyTicket(stop, sent);
    sent.set_signal(stop.signal);
    count_and_send_if_full(kTicketBytes);
  }
  for (const Ticket& recall : update.recalls) {
    CopyTicket(recall, *message.add_recalls());
    count_and_send_if_full(kTicketBytes);
  }
  for (const auto& [ticket, suspended] : update.suspensions) {
    v1::ClientUpdate& change = *message.add_client_updates();
    CopyTicket(ticket, change);
    change.set_suspended(suspended);
    count_and_send_if_full(kTicketBytes);
  }
  for (const auto& [ticket, wait] : update.lendings) {
    v1::Lending& change = *message.add_lendings();
    CopyTicket(ticket, change);
    change.set_lending(wait == NestedWait::kExcused);
    change.set_deadlocked(wait == NestedWait::kDeadlocked);
    count_and_send_if_full(kTicketBytes);
  }
  if (update.wanted) *message.mutable_wanted() = ToProto(*update.wanted);
  message.set_acknowledged(update.acknowledged);
  if (update.backlog) message.set_backlog(*update.backlog);
  const bool has_content =
      bytes > 0 || message.has_welcome() || update.acknowledged != 0 ||
      update.backlog.has_value() || update.wanted.has_value();
  if (has_content) channel->worker->Send(std::move(message));
  if (update.welcome) channel->MarkWelcomed();
  if (update.close) context_.channels->Close(channel_id, *update.close);
  return absl::OkStatus();
}

void AssignmentSender::FillAssignment(const Dispatch& dispatch,
                                      v1::Assignment& assignment) {
  MoveTextToBytes(spec_);
  // The worker needs the attachment only if the client uses the job's streams.
  const v1::Attachment& attachment = spec_.attachment();
  if (attachment.reads_output() || attachment.merge_stderr() ||
      attachment.sends_input() || !attachment.input_socket().empty()) {
    assignment.set_allocated_attachment(spec_.release_attachment());
  }
  if (spec_.has_task()) assignment.set_allocated_task(spec_.release_task());
  if (spec_.has_command())
    assignment.set_allocated_command(spec_.release_command());
  CopyTicket(dispatch.ticket, assignment);
  assignment.set_attempt(dispatch.attempt);
  assignment.set_stuck_after_ms(Milliseconds(dispatch.stuck_after));
  assignment.set_stall_after_ms(Milliseconds(dispatch.stall_after));
  assignment.set_timeout_ms(Milliseconds(dispatch.timeout));
  assignment.set_keep_output_bytes(dispatch.keep_output_bytes);
  assignment.set_input_in_doubt(dispatch.input_in_doubt);
  if (dispatch.size != kOneSlot || dispatch.names_cpus) {
    *assignment.mutable_size() = ToProto(dispatch.size);
    if (!dispatch.names_cpus) assignment.mutable_size()->clear_millicpus();
  }
  assignment.set_beyond_slots(dispatch.beyond_slots);
  assignment.set_confined(dispatch.confined);
}

absl::StatusOr<BatchDefaults> AssignmentSender::ReadOwnSpec(JobId job) {
  // Ids have no gaps, so every job from this transaction's first new job on is
  // in `new_specs_`.
  const auto after =
      std::ranges::upper_bound(new_specs_, job, {}, &NewSpecs::first);
  if (after == new_specs_.begin()) {
    if (!reader_) {
      DROVER_ASSIGN_OR_RETURN(reader_, JobReader::Open(context_.store));
    }
    return reader_->ReadOwnSpec(job, spec_);
  }
  NewSpecs& found = *std::prev(after);
  if (found.unpacked.empty()) {
    DROVER_ASSIGN_OR_RETURN(found.unpacked, Unpack(found.chunk->specs));
  }
  if (std::exchange(defaults_batch_, found.batch) != found.batch) {
    DROVER_RETURN_IF_ERROR(
        ParseStored(found.batch->submission->defaults, defaults_));
  }
  DROVER_RETURN_IF_ERROR(ParseStored(found.unpacked[job - found.first], spec_));
  return BatchDefaults{found.batch->first, &defaults_};
}

absl::Status AssignmentSender::DecryptAndApplyDefaults(
    const BatchDefaults& defaults) {
  if (HasEnvironment(spec_))
    DROVER_RETURN_IF_ERROR(DecryptEnvironment(catalog_->keys, spec_));
  // A task does not inherit the environment of a command in the defaults.
  if (!HasEnvironment(*defaults.spec) || spec_.has_task()) {
    ApplyWorkDefaults(*defaults.spec, spec_);
    return absl::OkStatus();
  }
  auto decrypted = decrypted_.find(defaults.first);
  if (decrypted == decrypted_.end()) {
    v1::JobSpec plain = *defaults.spec;
    DROVER_RETURN_IF_ERROR(DecryptEnvironment(catalog_->keys, plain));
    if (decrypted_bytes_ > kMaxDecryptedBytes) {
      decrypted_.clear();
      decrypted_bytes_ = 0;
    }
    decrypted_bytes_ += sizeof(plain) + plain.ByteSizeLong();
    decrypted = decrypted_.emplace(defaults.first, std::move(plain)).first;
  }
  ApplyWorkDefaults(decrypted->second, spec_);
  return absl::OkStatus();
}

}  // namespace drover
