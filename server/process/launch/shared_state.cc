#include "server/process/launch/shared_state.h"

#include <sys/mman.h>
#include <unistd.h>

namespace drover::process {
namespace {

// The room for the SharedState, which is a multiple of every page size.
constexpr int64_t kStateBytes = int64_t{128} << 10;

// A released layout may not change, as a running helper has it.
static_assert(offsetof(SharedState, saved) == 24);
static_assert(offsetof(SharedState, exit_report) == 296);
static_assert(offsetof(SharedState, has_leftovers) == 472);
static_assert(offsetof(SharedState, progress_line) == 496);
static_assert(offsetof(SharedState, streams) == 1264);
static_assert(sizeof(SharedStream) == 32'928);
static_assert(sizeof(SharedState) <= kStateBytes);
static_assert(std::atomic<SharedState::TimePoint>::is_always_lock_free,
              "A lock would not be shared");

}  // namespace

void SharedState::Reset() {
  // The message that follows makes these visible to the helper.
  const auto clear = [](auto& field) {
    field.store({}, std::memory_order_relaxed);
  };
  for (std::atomic<bool>* flag :
       {&look_sent, &kept, &away, &streams_stdin, &has_leftovers, &suspended,
        &has_spool_file, &waits_for_room, &wants_input, &input_lost}) {
    clear(*flag);
  }
  for (std::atomic<int64_t>& value : saved) clear(value);
  clear(give_up_at);
  clear(input_received);
  clear(progress_count);
  for (SharedStream& stream : streams) {
    clear(stream.head_bytes);
    clear(stream.needed_from);
    clear(stream.size);
    clear(stream.dropped_until);
  }
  SharedStream& marks = streams[static_cast<size_t>(SpoolStream::kMarks)];
  marks.head_bytes = 4 * kSpoolBlockBytes;
  marks.needed_from = kNothingNeeded;
  started_at = std::chrono::steady_clock::now();
}

std::unique_ptr<SharedMemory> SharedMemory::Create() {
  Descriptor file(memfd_create("drover-command", MFD_CLOEXEC));
  if (!file.valid() || ftruncate(file.get(), kStateBytes) != 0) return nullptr;
  return Open(std::move(file));
}

std::unique_ptr<SharedMemory> SharedMemory::Open(Descriptor file) {
  void* const memory = mmap(nullptr, kStateBytes, PROT_READ | PROT_WRITE,
                            MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  return std::unique_ptr<SharedMemory>(
      new SharedMemory(std::move(file), static_cast<SharedState*>(memory)));
}

SharedMemory::~SharedMemory() { munmap(state_, kStateBytes); }

int64_t SharedMemory::StartOfBlock(int32_t block) {
  return block >= 0 ? block * kSpoolBlockBytes
                    : kStateBytes + (-block - 1) * kSpoolBlockBytes;
}

}  // namespace drover::process
