#include "server/master/calls/read_calls.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/model/spec.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

using Jobs = google::protobuf::RepeatedPtrField<v1::Job>;

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 10'000;
constexpr size_t kNamesPerPage = 1000;

// Describes as many jobs from the start of `ids` as fit in a reply.
absl::Status DescribeSome(JobReader& reader, const SchedulerLoop& loop,
                          std::span<const JobId> ids, Jobs& jobs) {
  size_t bytes = 0;
  for (size_t i = 0; i < ids.size() && bytes < kFullReplyBytes; ++i) {
    DROVER_ASSIGN_OR_RETURN(*jobs.Add(), reader.DescribeJob(ids[i]));
    // Leave room for the reason to wait and the estimate that are added below.
    bytes += jobs.rbegin()->ByteSizeLong() +
             (IsFinished(jobs.rbegin()->state()) ? 0 : 2 * kMaxNameBytes);
  }
  // Add what only the scheduler knows, such as why a job waits. While the store
  // cannot be written there is no scheduler, and this is left out.
  std::ignore = loop.VisitScheduler([&](const Scheduler& scheduler) {
    const WallTime now = Instant::Now().wall;
    for (v1::Job& job : jobs) scheduler.Annotate(job, now);
  });
  return absl::OkStatus();
}

absl::Status DescribeIdsAndStates(JobReader& reader, std::span<const JobId> ids,
                                  Jobs& jobs) {
  std::vector<JobId> sorted(ids.begin(), ids.end());
  std::ranges::sort(sorted);
  const auto index_of = [&](JobId job) {
    return std::ranges::lower_bound(sorted, job) - sorted.begin();
  };
  std::vector<v1::Job::State> states(ids.size());
  DROVER_RETURN_IF_ERROR(
      reader.VisitLast(sorted, [&](const record::Change& last) {
        states[index_of(JobId(last.job_id()))] = last.state();
        return absl::OkStatus();
      }));
  for (const JobId id : ids) {
    v1::Job& job = *jobs.Add();
    job.set_id(id.value());
    job.set_state(states[index_of(id)]);
  }
  return absl::OkStatus();
}

// Moves as many items as fit into `page`. Returns the token of the next page,
// or an empty string if all fit. Callers pass one item more than a page holds,
// to learn whether there is a next page.
template <typename Item>
std::string FillPage(std::vector<Item>& items,
                     google::protobuf::RepeatedPtrField<Item>& page) {
  size_t bytes = 0;
  for (Item& item : items) {
    if (bytes >= kFullReplyBytes || page.size() == kNamesPerPage)
      return page.rbegin()->name();
    bytes += item.ByteSizeLong();
    page.Add(std::move(item));
  }
  return "";
}

}  // namespace

absl::StatusOr<int64_t> ParsePageToken(const std::string& token,
                                       int64_t otherwise) {
  int64_t number = otherwise;
  if (token.empty() || (absl::SimpleAtoi(token, &number) && number > 0))
    return number;
  return absl::InvalidArgumentError(
      "page_token is not one that this call gave");
}

absl::StatusOr<v1::Job> ReadJob(CallContext& context, JobId id) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context.store));
  Jobs jobs;
  DROVER_RETURN_IF_ERROR(DescribeSome(reader, context.loop, {&id, 1}, jobs));
  return std::move(jobs[0]);
}

absl::StatusOr<v1::BatchGetJobsResponse> Read(
    CallContext& context, const v1::BatchGetJobsRequest& request) {
  DROVER_ASSIGN_OR_RETURN(const std::vector<JobId> distinct,
                          DistinctIds(request.job_ids()));
  DROVER_ASSIGN_OR_RETURN(int64_t index,
                          ParsePageToken(request.page_token(), 0));
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context.store));
  // The first page fails if any of the ids is unknown.
  if (index == 0) {
    DROVER_RETURN_IF_ERROR(reader.VisitLast(
        distinct, [](const record::Change&) { return absl::OkStatus(); }));
  }
  index = std::min<int64_t>(index, request.job_ids_size());
  const std::vector<JobId> ids(request.job_ids().begin() + index,
                               request.job_ids().end());
  v1::BatchGetJobsResponse response;
  DROVER_RETURN_IF_ERROR(
      DescribeSome(reader, context.loop, ids, *response.mutable_jobs()));
  if (response.jobs_size() < std::ssize(ids))
    response.set_next_page_token(absl::StrCat(index + response.jobs_size()));
  return response;
}

absl::StatusOr<v1::ListJobsResponse> Read(CallContext& context,
                                          const v1::ListJobsRequest& request) {
  DROVER_RETURN_IF_ERROR(ValidateFilter(request.filter()));
  if (request.page_size() < 0)
    return absl::InvalidArgumentError("page_size is negative");
  const int limit = request.page_size() == 0
                        ? kDefaultPageSize
                        : std::min(request.page_size(), kMaxPageSize);
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context.store));
  DROVER_ASSIGN_OR_RETURN(
      const int64_t first,
      ParsePageToken(request.page_token(), request.newest_first()
                                               ? reader.head().last_job.value()
                                               : 1));
  JobReader::Scan scan{.next = JobId(first),
                       .descending = request.newest_first()};
  DROVER_ASSIGN_OR_RETURN(const std::vector<JobId> ids,
                          reader.Find(request.filter(), limit, scan));
  v1::ListJobsResponse response;
  Jobs& jobs = *response.mutable_jobs();
  DROVER_RETURN_IF_ERROR(request.brief()
                             ? DescribeIdsAndStates(reader, ids, jobs)
                             : DescribeSome(reader, context.loop, ids, jobs));
  if (response.jobs_size() < std::ssize(ids))
    scan.next = ids[response.jobs_size()];
  if (scan.next) response.set_next_page_token(absl::StrCat(scan.next.value()));
  return response;
}

absl::StatusOr<v1::ListQueuesResponse> Read(
    CallContext& context, const v1::ListQueuesRequest& request) {
  const auto describe = [&](const Scheduler& scheduler) {
    return scheduler.DescribeQueues(request.page_token(), kNamesPerPage + 1,
                                    Instant::Now().wall);
  };
  DROVER_ASSIGN_OR_RETURN(auto queues, context.loop.ReadScheduler(describe));
  v1::ListQueuesResponse response;
  response.set_next_page_token(FillPage(queues, *response.mutable_queues()));
  return response;
}

absl::StatusOr<v1::ListResourcesResponse> Read(
    CallContext& context, const v1::ListResourcesRequest& request) {
  DROVER_ASSIGN_OR_RETURN(
      auto resources,
      context.loop.ReadScheduler(&Scheduler::DescribeResources,
                                 request.page_token(), kNamesPerPage + 1));
  v1::ListResourcesResponse response;
  response.set_next_page_token(
      FillPage(resources, *response.mutable_resources()));
  return response;
}

absl::StatusOr<v1::ListFeedsResponse> Read(
    const std::vector<v1::Feed>& feeds, const v1::ListFeedsRequest& request) {
  DROVER_ASSIGN_OR_RETURN(int64_t next,
                          ParsePageToken(request.page_token(), 0));
  v1::ListFeedsResponse response;
  for (size_t bytes = 0; next < std::ssize(feeds) && bytes < kFullReplyBytes;
       ++next) {
    *response.add_feeds() = feeds[next];
    bytes += feeds[next].ByteSizeLong();
  }
  if (next < std::ssize(feeds))
    response.set_next_page_token(absl::StrCat(next));
  return response;
}

}  // namespace drover
