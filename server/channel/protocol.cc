#include "server/channel/protocol.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/channel/channel.h"
#include "server/model/failure.h"
#include "server/model/size.h"
#include "server/model/validation.h"

namespace drover {
namespace {

constexpr int kMaxTasks = 1024;

absl::Status Require(bool holds, const char* rule) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(rule);
}

void Truncate(std::string& text, size_t max_bytes) {
  if (text.size() > max_bytes) text = Printable(text, max_bytes);
}

bool AreMemoryAndGpus(int64_t memory_bytes, int32_t gpus) {
  return memory_bytes >= 0 && memory_bytes <= kMaxMemoryBytes && gpus >= 0 &&
         gpus <= kMaxGpus;
}

absl::Status CheckOffer(const v1::Offer& offer) {
  DROVER_RETURN_IF_ERROR(Require(offer.tasks_size() <= kMaxTasks,
                                 "offer.tasks has over 1,024 entries"));
  for (const std::string& task : offer.tasks())
    DROVER_RETURN_IF_ERROR(ValidateName("an entry of offer.tasks", task));
  DROVER_RETURN_IF_ERROR(Require(offer.handlers_size() <= kMaxTasks,
                                 "offer.handlers has over 1,024 entries"));
  for (const std::string& task : offer.handlers())
    DROVER_RETURN_IF_ERROR(ValidateName("an entry of offer.handlers", task));
  DROVER_RETURN_IF_ERROR(
      Require(AreMemoryAndGpus(offer.memory_bytes(), offer.gpus()),
              "offer.memory_bytes must be from 0 to 1 PiB, and offer.gpus "
              "from 0 to 1,024"));
  return ValidateLabels("offer.labels", offer.labels());
}

// The upper bound keeps an offset plus a size from overflowing.
bool IsOffset(int64_t offset) {
  return offset >= 0 && offset < std::numeric_limits<int64_t>::max() / 2;
}

absl::Status CheckMarks(
    const google::protobuf::RepeatedPtrField<v1::OrderMark>& marks) {
  return Require(
      marks.size() <= kMaxMarksPerChunk &&
          std::ranges::is_sorted(marks, {}, &v1::OrderMark::stderr_offset),
      "marks must be rising, and 16,384 at most");
}

absl::Status CheckOutputAnswer(const v1::OutputAnswer::Part& part) {
  DROVER_RETURN_IF_ERROR(CheckMarks(part.marks()));
  return Require(IsOffset(part.offset()),
                 "an offset in a finding's output is out of range");
}

absl::Status CheckOutput(const v1::Output& output) {
  DROVER_RETURN_IF_ERROR(Require(output.stream() == v1::Output::STDOUT ||
                                     output.stream() == v1::Output::STDERR,
                                 "output.stream must be STDOUT or STDERR"));
  DROVER_RETURN_IF_ERROR(
      Require(IsOffset(output.offset()), "output.offset is out of range"));
  DROVER_RETURN_IF_ERROR(CheckMarks(output.marks()));
  return Require(
      !output.data().empty() && output.data().size() <= kMaxOutputChunkBytes,
      "output.data must be from 1 byte to 256 KiB");
}

void LimitResult(v1::Result& result) {
  if (const size_t bytes = result.payload().size(); bytes > kMaxResultBytes) {
    std::string().swap(*result.mutable_payload());
    if (!result.has_failure()) FailForSize(bytes, result);
  }
  auto& leftovers = *result.mutable_killed_leftovers();
  // The list may end with one entry that counts the processes it does not name.
  while (leftovers.size() > kMaxNamedLeftovers + 1) leftovers.RemoveLast();
  for (std::string& name : leftovers) Truncate(name, kMaxNameBytes);
  if (result.has_failure())
    Truncate(*result.mutable_failure()->mutable_message(),
             kMaxFailureMessageBytes);
}

void KeepEnd(std::string& bytes, size_t max_bytes) {
  if (bytes.size() > max_bytes) bytes = bytes.substr(bytes.size() - max_bytes);
}

// Drops the second half of the list until the diagnosis fits or it is empty.
void HalveUntilItFits(auto& list, const v1::Diagnosis& diagnosis) {
  while (!list.empty() && diagnosis.ByteSizeLong() > kMaxDiagnosisBytes) {
    const int kept = list.size() / 2;
    list.DeleteSubrange(kept, list.size() - kept);
  }
}

void LimitDiagnosis(v1::Diagnosis& diagnosis) {
  if (diagnosis.has_hang_cause()) {
    Truncate(*diagnosis.mutable_hang_cause()->mutable_name(),
             kMaxFailureMessageBytes);
  }
  if (diagnosis.summary().size() > kMaxFailureMessageBytes)
    diagnosis.set_truncated(true);
  Truncate(*diagnosis.mutable_summary(), kMaxFailureMessageBytes);
  if (diagnosis.ByteSizeLong() <= kMaxDiagnosisBytes) return;
  diagnosis.set_truncated(true);
  diagnosis.DiscardUnknownFields();
  KeepEnd(*diagnosis.mutable_last_stdout(), kMaxDiagnosisBytes / 8);
  KeepEnd(*diagnosis.mutable_last_stderr(), kMaxDiagnosisBytes / 8);
  HalveUntilItFits(*diagnosis.mutable_processes(), diagnosis);
  HalveUntilItFits(*diagnosis.mutable_chain(), diagnosis);
}

void LimitProgress(v1::Progress& progress) {
  Truncate(*progress.mutable_note(), kMaxProgressNoteBytes);
  if (std::isnan(progress.fraction())) {
    progress.clear_fraction();
  } else if (progress.fraction() < 0 || progress.fraction() > 1) {
    progress.set_fraction(std::clamp(progress.fraction(), 0.0, 1.0));
  }
}

absl::Status CheckResult(const v1::Result& result) {
  DROVER_RETURN_IF_ERROR(
      ValidateDuration("result.run_time", result.run_time()));
  DROVER_RETURN_IF_ERROR(
      ValidateDuration("result.cpu_time", result.cpu_time()));
  if (!result.has_failure()) return absl::OkStatus();
  const v1::Failure::Reason reason = result.failure().reason();
  return Require(reason != v1::Failure::REASON_UNSPECIFIED &&
                     v1::Failure::Reason_IsValid(reason),
                 "result.failure has no reason");
}

absl::Status CheckDiagnosis(const v1::Diagnosis& diagnosis) {
  DROVER_RETURN_IF_ERROR(
      ValidateDuration("diagnosis.running_for", diagnosis.running_for()));
  DROVER_RETURN_IF_ERROR(
      ValidateDuration("diagnosis.quiet_for", diagnosis.quiet_for()));
  return ValidateTime("diagnosis.create_time", diagnosis.create_time());
}

absl::Status CheckWorkerStatus(v1::Worker& worker) {
  for (auto* slots : {worker.mutable_slots(), worker.mutable_limbo()}) {
    for (v1::Slot& slot : *slots) {
      DROVER_RETURN_IF_ERROR(
          ValidateDuration("a slot's duration", slot.duration()));
      if (slot.has_progress()) LimitProgress(*slot.mutable_progress());
    }
  }
  Truncate(*worker.mutable_version(), kMaxNameBytes);
  DROVER_RETURN_IF_ERROR(
      ValidateTime("worker.start_time", worker.start_time()));
  return ValidateTime("worker.watchdog_tick_time", worker.watchdog_tick_time());
}

absl::Status CheckReport(const v1::Report& report) {
  switch (report.kind()) {
    case v1::Report::STARTED:
    case v1::Report::MOVING:
    case v1::Report::PROGRESS:
    case v1::Report::RETURNED:
      return absl::OkStatus();
    case v1::Report::STUCK:
    case v1::Report::DIAGNOSED:
      return CheckDiagnosis(report.diagnosis());
    case v1::Report::ENDED:
      return CheckResult(report.result());
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("a report has the kind ", report.kind()));
  }
}

}  // namespace

void ApplyJobLimits(v1::WorkerMessage& message) {
  for (v1::Report& report : *message.mutable_reports()) {
    if (report.has_result()) LimitResult(*report.mutable_result());
    if (report.has_diagnosis()) LimitDiagnosis(*report.mutable_diagnosis());
    if (report.has_progress()) LimitProgress(*report.mutable_progress());
    // A suspect comes from a job's arguments, and must serve as a resource's
    // name.
    if (!report.suspect().empty() &&
        !ValidateName("suspect", report.suspect()).ok())
      report.clear_suspect();
  }
  // A finding is the worker's answer to a request from the master.
  for (v1::Finding& finding : *message.mutable_findings()) {
    if (finding.has_diagnosis()) LimitDiagnosis(*finding.mutable_diagnosis());
    if (!finding.refusal().empty())
      finding.set_refusal(
          Printable(finding.refusal(), kMaxFailureMessageBytes));
  }
}

absl::Status CheckProtocol(v1::WorkerMessage& message, bool is_first) {
  ApplyJobLimits(message);
  DROVER_RETURN_IF_ERROR(
      Require(message.has_hello() == is_first,
              "hello must be in the first message, and only there"));
  if (is_first) {
    DROVER_RETURN_IF_ERROR(ValidateName("hello.name", message.hello().name()));
    DROVER_RETURN_IF_ERROR(
        ValidateName("hello.instance", message.hello().instance()));
    DROVER_RETURN_IF_ERROR(
        Require(v1::Hello::Takeover_IsValid(message.hello().takeover()),
                "hello.takeover has an unknown value"));
  }
  DROVER_RETURN_IF_ERROR(CheckOffer(message.offer()));
  const v1::Credit& credit = message.credit();
  DROVER_RETURN_IF_ERROR(
      Require(credit.running() >= 0 && credit.running() <= kMaxCreditRunning,
              "credit.running must be from 0 to 131,072"));
  DROVER_RETURN_IF_ERROR(
      Require(credit.ahead() >= 0 && credit.ahead() <= kMaxCreditAhead,
              "credit.ahead must be from 0 to 65,536"));
  DROVER_RETURN_IF_ERROR(Require(
      std::min(credit.slots(), credit.max_limbo()) >= 0 &&
          std::max(credit.slots(), credit.max_limbo()) <= kMaxCreditRunning,
      "credit.slots and credit.max_limbo must be from 0 to 131,072"));
  DROVER_RETURN_IF_ERROR(
      Require(AreMemoryAndGpus(credit.memory_bytes_elsewhere(),
                               credit.gpus_elsewhere()),
              "credit.memory_bytes_elsewhere must be from 0 to 1 PiB, and "
              "credit.gpus_elsewhere from 0 to 1,024"));
  for (const v1::Output& output : message.output())
    DROVER_RETURN_IF_ERROR(CheckOutput(output));
  for (const v1::Report& report : message.reports())
    DROVER_RETURN_IF_ERROR(CheckReport(report));
  for (v1::Finding& finding : *message.mutable_findings()) {
    DROVER_RETURN_IF_ERROR(CheckDiagnosis(finding.diagnosis()));
    if (finding.has_worker())
      DROVER_RETURN_IF_ERROR(CheckWorkerStatus(*finding.mutable_worker()));
    DROVER_RETURN_IF_ERROR(CheckOutputAnswer(finding.output().stdout_part()));
    DROVER_RETURN_IF_ERROR(CheckOutputAnswer(finding.output().stderr_part()));
  }
  return absl::OkStatus();
}

absl::Status UnacknowledgedMessages::Add(const v1::WorkerMessage& message,
                                         size_t bytes) {
  DROVER_RETURN_IF_ERROR(
      Require(bytes <= kMaxMessageBytes, "a message is over 3 MiB"));
  if (message.sequence() == 0)
    return Require(message.output().empty(), "output came without a sequence");
  DROVER_RETURN_IF_ERROR(Require(message.sequence() > last_sequence_,
                                 "sequence must rise from message to message"));
  last_sequence_ = message.sequence();
  Item& item = items_.emplace_back(Item{last_sequence_, bytes, 0});
  for (const v1::Output& output : message.output())
    item.output_bytes += output.data().size();
  bytes_ += item.bytes;
  output_bytes_ += item.output_bytes;
  return Require(
      output_bytes_ <= kOutputCreditBytes,
      "more output is unacknowledged than welcome.output_credit_bytes");
}

void UnacknowledgedMessages::Acknowledge(uint64_t sequence) {
  for (; !items_.empty() && items_.front().sequence <= sequence;
       items_.pop_front()) {
    bytes_ -= items_.front().bytes;
    output_bytes_ -= items_.front().output_bytes;
  }
}

bool UnacknowledgedMessages::full() const {
  return bytes_ >= 16 * kMiB || items_.size() >= size_t{kMaxCreditAhead};
}

}  // namespace drover
