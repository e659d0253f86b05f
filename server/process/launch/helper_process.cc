#include "server/process/launch/helper_process.h"

namespace drover::process {

std::optional<HelperProcess::Record> HelperProcess::TakeRecord() {
  const MutexLock lock(mutex_);
  if (free_records_.empty()) {
    std::unique_ptr<SharedMemory> memory = SharedMemory::Create();
    if (memory == nullptr) return std::nullopt;
    return Record{records_made_++, std::move(memory), /*is_new=*/true};
  }
  Record record = std::move(free_records_.back());
  free_records_.pop_back();
  return record;
}

void HelperProcess::ReturnRecord(Record record) {
  const MutexLock lock(mutex_);
  free_records_.push_back(std::move(record));
}

bool HelperProcess::has_record_to_spare() const {
  // Each record takes a descriptor in both processes.
  constexpr int32_t kMaxRecords = 40;
  const MutexLock lock(mutex_);
  return !free_records_.empty() || records_made_ < kMaxRecords;
}

}  // namespace drover::process
