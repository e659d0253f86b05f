#include "tests/sim/store_checker.h"

#include <algorithm>
#include <set>
#include <variant>
#include <vector>

#include "tests/store_calls.h"

namespace drover::sim {

void StoreChecker::NoteMade(std::span<const Input> inputs) {
  for (const Input& next : inputs) {
    const auto* submit = std::get_if<input::Submit>(&next);
    if (submit != nullptr && !submit->submission->request_id.empty())
      answers_[submit->submission->request_id];
  }
}

void StoreChecker::NoteWritten(std::span<const Input> inputs,
                               const Step& step) {
  for (const Input& next : inputs) {
    const auto* submit = std::get_if<input::Submit>(&next);
    if (submit == nullptr || submit->submission->request_id.empty()) continue;
    const Reply& reply =
        *std::ranges::find(step.replies, submit->call, &Reply::call);
    if (reply.status.ok())
      answers_[submit->submission->request_id] = reply.accepted;
  }
}

void StoreChecker::Check(JobReader reader, const RuleChecker& written) {
  CheckJobs(reader, written);
  CheckEvents(reader, written);
  CheckRequests(reader);
}

void StoreChecker::CheckJobs(JobReader& reader, const RuleChecker& written) {
  Require(reader.head().last_job == written.jobs().last(),
          "the store's last job is ", reader.head().last_job, " and not ",
          written.jobs().last());
  std::vector<JobId> ids;
  for (JobId id(1); written.jobs().contains(id); ++id) {
    if (!written.IsRemoved(id)) ids.push_back(id);
  }
  Must(reader.VisitLast(ids, [&](record::Change last) {
    Must(reader.LoadDetails(last));
    Must(reader.SpecOf(JobId(last.job_id())));
    Require(
        last.SerializeAsString() ==
            written.jobs().at(JobId(last.job_id())).last.SerializeAsString(),
        "the store has another last change of job ", last.job_id());
    return absl::OkStatus();
  }));
  std::set<JobId> open;
  Must(reader.VisitOpen([&](const record::Change& last) {
    open.emplace(last.job_id());
    return absl::OkStatus();
  }));
  Require(open == written.open_jobs(), "the store has other open jobs");
}

void StoreChecker::CheckEvents(JobReader& reader, const RuleChecker& written) {
  position_ = std::max(position_, reader.head().horizon);
  auto expected = std::ranges::upper_bound(written.events(), position_.value());
  while (position_ < reader.head().last_change) {
    for (const record::Change& event : Must(reader.EventsAfter(position_))) {
      Require(expected != written.events().end() && *expected == event.id(),
              "a watcher would get other events");
      ++expected;
    }
  }
  Require(expected == written.events().end(), "a watcher would miss events");
}

void StoreChecker::CheckRequests(JobReader& reader) {
  for (const auto& [id, answer] : answers_) {
    const std::optional<RequestRow> row = Must(reader.snapshot().Request(id));
    Require(row && answer
                ? row->jobs == answer->jobs &&
                      row->duplicates == answer->duplicates.SerializeAsString()
                : !row && !answer,
            "a repeat of request ", id, " would get a wrong answer");
  }
}

void StoreChecker::RequireEmpty(JobReader reader) {
  Snapshot& store = reader.snapshot();
  Require(Must(store.Bytes()) == 0, "retention leaves rows behind");
  for (const EntryKind kind :
       {EntryKind::kDependencyLink, EntryKind::kRetainedJob}) {
    Require(Must(store.Entries(kind, "", "", 1)).empty(),
            "retention leaves entries behind");
  }
}

}  // namespace drover::sim
