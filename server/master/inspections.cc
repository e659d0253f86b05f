#include "server/master/inspections.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/master/reads.h"
#include "server/model/history.h"

namespace drover {
namespace {

constexpr int64_t kWorkersPerPage = 100;
constexpr size_t kMaxWorkerBytes = 3 * kMiB;

// One page of workers, each replaced by its own account as that comes in.
struct RollCall {
  void CountOne() {
    if (--missing > 0) return;
    v1::ListWorkersResponse response;
    size_t bytes = 0;
    for (size_t i = 0; i < workers.size() && bytes < kFullReplyBytes; ++i) {
      v1::Worker& worker = *response.add_workers() = std::move(workers[i]);
      // Only a limbo of over ten thousand threads comes to this.
      while (worker.ByteSizeLong() > kMaxWorkerBytes &&
             !worker.limbo().empty()) {
        worker.mutable_limbo()->DeleteSubrange(worker.limbo_size() / 2,
                                               (worker.limbo_size() + 1) / 2);
      }
      bytes += worker.ByteSizeLong();
    }
    const int64_t next = first + response.workers_size();
    if (next < total) response.set_next_page_token(absl::StrCat(next));
    done(std::move(response));
  }

  std::vector<v1::Worker> workers;
  int64_t first = 0;
  int64_t total = 0;
  std::atomic<size_t> missing = 0;
  Done<v1::ListWorkersResponse> done;
};

}  // namespace

void Explain(const Engine& engine, Inquiries& inquiries, v1::Job job,
             Done<v1::ExplainJobResponse> done) {
  const JobId id(job.id());
  LinkId link;
  engine
      .Look(
          [&](const Scheduler& scheduler) { link = scheduler.LinkRunning(id); })
      .IgnoreError();
  inquiries.Ask(
      link, id,
      [job = std::move(job),
       done = std::move(done)](v1::Finding finding) mutable {
        v1::ExplainJobResponse response;
        const bool running =
            job.state() == v1::Job::STARTED || job.state() == v1::Job::STUCK;
        response.set_summary(running && finding.has_diagnosis()
                                 ? finding.diagnosis().summary()
                                 : Summarize(job));
        response.set_allocated_fresh_diagnosis(finding.release_diagnosis());
        *response.mutable_job() = std::move(job);
        done(std::move(response));
      });
}

void ListWorkers(const Engine& engine, Inquiries& inquiries,
                 const v1::ListWorkersRequest& request,
                 Done<v1::ListWorkersResponse> done) {
  const absl::StatusOr<int64_t> first = ParsePageToken(request.page_token(), 0);
  std::vector<std::pair<LinkId, v1::Worker>> known;
  absl::Status status = first.status();
  status.Update(engine.Look([&](const Scheduler& scheduler) {
    known = scheduler.DescribeWorkers();
  }));
  if (!status.ok()) return done(status);

  auto call = std::make_shared<RollCall>();
  call->total = std::ssize(known);
  call->first = std::min(*first, call->total);
  call->done = std::move(done);
  const auto page = std::span(known).subspan(
      call->first, std::min(kWorkersPerPage, call->total - call->first));
  for (auto& [link, worker] : page) call->workers.push_back(std::move(worker));
  call->missing = page.size() + 1;
  for (size_t i = 0; i < page.size(); ++i) {
    inquiries.Ask(page[i].first, JobId(), [call, i](v1::Finding finding) {
      if (finding.has_worker())
        call->workers[i] = std::move(*finding.mutable_worker());
      call->CountOne();
    });
  }
  call->CountOne();
}

}  // namespace drover
