// The jobs that the scheduler has in mind: the unfinished, and the finished
// whose attempts live on.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "client/base/time.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

struct ClassQueue;

// There is one for each queued job, so every byte counts. record::Change
// explains the fields.
struct Job {
  enum class Place : uint8_t { kNowhere, kReady, kTimer };

  bool held() const { return hold != record::Change::NOT_HELD; }
  bool started() const {
    return hold == record::Change::RUNNING || hold == record::Change::HUNG;
  }

  ClassQueue* class_queue = nullptr;
  // When it is or was due; once it has started, when that was. Fixed unless
  // `place` is kNowhere.
  WallTime since;
  uint32_t bytes = 0;
  uint32_t revision = 0;
  uint32_t ticket = 0;
  int32_t attempt = 0;
  int32_t failures = 0;
  WorkerId worker;
  v1::Job::State state = v1::Job::STATE_UNSPECIFIED;
  record::Change::Hold hold = record::Change::NOT_HELD;
  record::Change::Stop stop = record::Change::NOT_STOPPED;
  uint8_t interruptions = 0;
  Place place = Place::kNowhere;
  bool doubted = false;
  bool alerted = false;
  bool probe = false;
  bool blocked = false;
  bool input_in_doubt = false;
  // It holds a unique_key.
  bool keyed = false;
};

static_assert(sizeof(Job) <= 64);

// Adding a job moves the others.
using JobTable = absl::flat_hash_map<JobId, Job, RunHash>;

// Each copies the fields that the two have in common.
void ToChange(const Job& job, record::Change& change);
Job FromChange(const record::Change& change);

}  // namespace drover
