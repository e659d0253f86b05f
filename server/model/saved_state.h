// Small durable records for the parts of the server that submit jobs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/model/ids.h"

namespace drover {

// Puts or deletes one record::Memo.
struct MemoWrite {
  std::string key;
  // None deletes the memo.
  std::optional<std::string> value;
  // The jobs that it names, and so keeps from being removed: these, and then
  // those at these places of the batch that it is committed with.
  std::vector<JobId> jobs;
  int first_place = 0;
  int places = 0;
};

absl::Status ValidateMemos(std::span<const MemoWrite> memos, int batch_size);

}  // namespace drover
