#include "server/model/schedule_request.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "server/model/dependency_validation.h"
#include "server/model/environment.h"

namespace drover {
namespace {

struct RequestParts {
  // Every field of the request but `jobs`.
  v1::ScheduleRequest head;
  // The serialized JobSpecs, as views of the request.
  std::vector<std::string_view> jobs;
};

absl::Status Unreadable(const std::string& what) {
  return absl::InvalidArgumentError(
      what +
      " cannot be parsed: it is damaged, or has a string that is not UTF-8");
}

absl::Status TooLarge(const std::string& what, size_t bytes) {
  return absl::InvalidArgumentError(
      absl::StrCat(what, " is ", bytes, " bytes; the limit is ",
                   kMaxJobBytes / kMiB, " MiB a job"));
}

// Finds each job's bytes without parsing them, and parses the other fields.
absl::Status SplitRequest(std::string_view serialized, RequestParts& parts) {
  using Wire = google::protobuf::internal::WireFormatLite;
  constexpr uint32_t kJobTag = Wire::MakeTag(
      v1::ScheduleRequest::kJobsFieldNumber, Wire::WIRETYPE_LENGTH_DELIMITED);
  const auto size = static_cast<int>(serialized.size());
  google::protobuf::io::CodedInputStream in(
      reinterpret_cast<const uint8_t*>(serialized.data()), size);
  std::string head;
  int jobs = 0;
  for (int start = 0; start < size; start = in.CurrentPosition()) {
    const uint32_t tag = in.ReadTag();
    int length = 0;
    if (tag == kJobTag ? !in.ReadVarintSizeAsInt(&length) || !in.Skip(length)
                       : !Wire::SkipField(&in, tag)) {
      return Unreadable("the request");
    }
    const int end = in.CurrentPosition();
    if (tag != kJobTag) {
      head += serialized.substr(start, end - start);
    } else if (++jobs <= kMaxJobsPerSchedule) {
      parts.jobs.push_back(serialized.substr(end - length, length));
    }
  }
  if (jobs == 0) return absl::InvalidArgumentError("jobs is empty");
  if (jobs > kMaxJobsPerSchedule) {
    return absl::InvalidArgumentError(
        absl::StrCat("jobs has ", jobs, " entries; the limit is ",
                     kMaxJobsPerSchedule, " a Schedule"));
  }
  // Parsing can take many times the memory, so check the size first. The factor
  // leaves room for the request id, and the exact limit is checked for each
  // job.
  if (head.size() > 2 * kMaxJobBytes) return TooLarge("defaults", head.size());
  return parts.head.ParseFromString(head)
             ? absl::OkStatus()
             : Unreadable("defaults or request_id");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Submission>> ParseSchedule(
    std::string_view serialized, const Catalog& catalog, Submitter submitter) {
  if (serialized.size() > kMaxScheduleBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "jobs come to ", serialized.size(), " bytes; the limit is ",
        kMaxScheduleBytes / kMiB, " MiB a Schedule"));
  }
  RequestParts parts;
  DROVER_RETURN_IF_ERROR(SplitRequest(serialized, parts));
  DROVER_RETURN_IF_ERROR(ValidateScheduleHead(parts.head, submitter));

  v1::JobSpec& defaults = *parts.head.mutable_defaults();
  // Whether the jobs are confined depends on their submitter alone.
  defaults.clear_confined();
  const size_t defaults_bytes = defaults.ByteSizeLong();
  if (submitter == Submitter::kLimitedClient) defaults.set_confined(true);
  DROVER_RETURN_IF_ERROR(EncryptEnvironment(catalog.keys, defaults));
  const auto jobs = static_cast<int>(parts.jobs.size());
  SubmissionBuilder builder(parts.head, jobs, catalog);
  v1::JobSpec spec;
  int64_t dependencies = 0;
  for (int i = 0; i < jobs; ++i) {
    const std::string_view job = parts.jobs[i];
    const auto path = [i] { return absl::StrCat("jobs[", i, "]"); };
    if (job.size() + defaults_bytes > kMaxJobBytes)
      return TooLarge(path(), job.size() + defaults_bytes);
    if (!spec.ParseFromArray(job.data(), static_cast<int>(job.size())))
      return Unreadable(path());
    DROVER_RETURN_IF_ERROR(ValidateJob(i, spec, defaults, catalog, submitter));
    DROVER_RETURN_IF_ERROR(
        ValidateDependencies(i, jobs, spec, defaults, dependencies));
    // Bytes that may hold an unencrypted environment must not be stored, nor a
    // job's own `confined`.
    if (HasEnvironment(spec) || HasOverriddenWork(job) || spec.has_confined()) {
      spec.clear_confined();
      DROVER_RETURN_IF_ERROR(EncryptEnvironment(catalog.keys, spec));
      builder.Add(spec, spec.SerializeAsString());
    } else {
      builder.Add(spec, job);
    }
  }
  std::shared_ptr<const Submission> submission = std::move(builder).Finish();
  DROVER_RETURN_IF_ERROR(RefuseCycles(*submission));
  return submission;
}

}  // namespace drover
