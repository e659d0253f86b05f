// The text format of recordings/: the samples of a real program, as `recorder`
// prints them. After a line with the command, each sample is a line of numbers,
// followed by a line for each of its threads.
#pragma once

#include <chrono>
#include <cstdint>
#include <istream>
#include <ostream>
#include <type_traits>
#include <utility>

#include "server/process/progress/activity.h"

namespace drover {

struct RecordedSample {
  process::Activity activity;
  bool has_new_output = false;
};

// Calls `field` on each number of the sample, and `end_line` between lines.
void VisitFields(RecordedSample& sample, const auto& field,
                 const auto& end_line) {
  const auto fields = [&](auto&... each) { (field(each), ...); };
  const auto io_fields = [&](process::IoCounts& io) {
    fields(io.bytes_read, io.bytes_written, io.calls, io.storage_read,
           io.storage_written);
  };
  process::Activity& activity = sample.activity;
  size_t threads = activity.threads.size();
  fields(activity.elapsed, threads, sample.has_new_output,
         activity.programs_cpu, activity.programs_seen, activity.page_faults,
         activity.tcp_sent, activity.tcp_read, activity.file_advance,
         activity.output.bytes, activity.output.marks,
         activity.output.largest_repeat, activity.used_gpu, activity.hidden);
  io_fields(activity.programs_io);
  end_line();
  activity.threads.resize(threads);
  for (process::ThreadActivity& thread : activity.threads) {
    fields(thread.cpu, thread.wakes, thread.never_slept,
           thread.stayed_on_storage, thread.has_wake_descriptors,
           thread.awaits_data, thread.messages);
    io_fields(thread.io);
    end_line();
  }
}

inline void WriteSample(RecordedSample sample, std::ostream& out) {
  const char* separator = "";
  const auto write = [&]<typename Field>(const Field& value) {
    out << std::exchange(separator, " ");
    if constexpr (std::is_arithmetic_v<Field>) {
      out << value;
    } else {
      out << value.count();
    }
  };
  VisitFields(sample, write, [&] {
    out << '\n' << std::flush;
    separator = "";
  });
}

// Returns false at the end of the recording.
inline bool ReadSample(std::istream& in, RecordedSample& sample) {
  const auto read = [&]<typename Field>(Field& value) {
    int64_t number = 0;
    in >> number;
    value = static_cast<Field>(number);
  };
  VisitFields(sample, read, [] {});
  return !in.fail();
}

}  // namespace drover
