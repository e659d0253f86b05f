// A batch of new jobs, made ready for the scheduler and the store.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/model/catalog.h"
#include "server/model/profile.h"
#include "server/model/time.h"

namespace drover {

// The work of taking a request apart is done once, on the caller's thread, and
// not on the master's.
struct Submission {
  struct Job {
    // An index into `profiles`.
    uint32_t profile = 0;
    // The size of its spec, with the defaults.
    uint32_t bytes = 0;
    Duration delay{0};
    WallTime run_at;
  };

  // The specs of consecutive jobs, packed: one row of the store.
  struct Chunk {
    int64_t count = 0;
    std::string specs;
  };

  std::string request_id;
  std::vector<Profile> profiles;
  std::vector<Job> jobs;
  // A serialized JobSpec.
  std::string defaults;
  std::vector<Chunk> chunks;
  // Roughly the memory that all this takes.
  size_t bytes = 0;
};

// The request must be valid.
std::shared_ptr<const Submission> Prepare(const v1::ScheduleRequest& request,
                                          const Catalog& catalog);

}  // namespace drover
