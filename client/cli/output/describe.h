// The API's messages as text for people, and as JSON. All of it is printable.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drover/v1/work_manager.pb.h"

namespace drover::cli {

// With the proto's field names and its defaults, and a newline.
std::string JsonLine(const google::protobuf::Message& message);

// Phrases, on one line.
std::string DescribeWork(const v1::JobSpec& spec);
std::string DescribeFailure(const v1::Failure& failure);
std::string DescribeProgress(const v1::Progress& progress);
std::string DescribeEvent(const v1::Event& event);
// A sentence, for a job that is STUCK, FAILED or CANCELLED.
std::string DescribeTrouble(int64_t id, v1::Job::State state,
                            const v1::Failure& failure,
                            const v1::Diagnosis& diagnosis);

// A sentence, if leftover processes were killed and the failure does not say
// so.
std::optional<std::string> DescribeKilledLeftovers(int64_t id,
                                                   const v1::Result& result);

// The rest give lines.
using Lines = std::vector<std::string>;

// The process tree and the last output, without the summary.
Lines DescribeDiagnosisDetails(const v1::Diagnosis& diagnosis);
Lines DescribeJob(const v1::Job& job);

// Of fixed widths, so that a long list can be printed as it comes.
std::string JobListHeading();
std::string JobListRow(const v1::Job& job);

// "NAME: healthy, 3 of 4 slots busy, 1 in limbo (at most 64)".
std::string DescribeWorker(const v1::Worker& worker);
// The slots, then limbo.
Lines SlotTable(const v1::Worker& worker);
Lines QueueTable(const v1::ListQueuesResponse& queues);
Lines FeedTable(const v1::ListFeedsResponse& feeds);
Lines ResourceTable(const v1::ListResourcesResponse& resources);
std::string DescribeQuarantine(const v1::Resource::Quarantine& quarantine);

}  // namespace drover::cli
