// Tests that a worker's spool and the master's merger together keep the order
// of standard output and standard error, on random output.

#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/master/calls/output_merger.h"
#include "server/model/attachment.h"
#include "server/process/launch/spool_writer.h"
#include "server/worker/output_spool.h"

namespace drover {
namespace {

using Response = v1::ReadOutputResponse;

// An OutputSpool, with the helper's side of it in this process.
class WritableSpool : public worker::OutputSpool {
 public:
  WritableSpool(const OutputLimit& limit, bool has_reader,
                std::unique_ptr<process::SharedMemory> memory =
                    process::SharedMemory::Create())
      : OutputSpool(limit, has_reader), memory_(*memory) {
    memory_.state().Reset();
    helper_ = std::make_shared<process::Helper>(
        std::make_shared<process::HelperProcess>(0, Descriptor()),
        process::HelperProcess::Record{.memory = std::move(memory)});
    SetHelper(helper_);
  }

  void Write(process::SpoolStream stream, std::string_view bytes) {
    ASSERT_EQ(writer_.Append(stream, bytes), 0);
    process::SpoolReader& reader = helper_->spool();
    if (reader.lacks_file()) reader.SetFile(Descriptor(dup(writer_.file())));
    Update(reader.Sizes());
  }

 private:
  process::SharedMemory& memory_;
  std::shared_ptr<process::Helper> helper_;
  process::SpoolWriter writer_{memory_};
};

// Standard output is in lower case and standard error in upper case, so one
// string shows the bytes and their order.
std::string WriteAtRandom(std::mt19937& random, WritableSpool& spool) {
  std::string all;
  const size_t longest = std::array<size_t, 3>{3, 300, 30'000}.at(random() % 3);
  for (size_t writes = random() % 100; writes > 0; --writes) {
    const bool is_stderr = random() % 2 == 0;
    std::string bytes(1 + random() % longest, ' ');
    for (char& byte : bytes)
      byte = static_cast<char>((is_stderr ? 'A' : 'a') + random() % 26);
    spool.Write(is_stderr ? process::SpoolStream::kStderr
                          : process::SpoolStream::kStdout,
                bytes);
    all += bytes;
  }
  return all;
}

void TakeAll(OutputMerger& merger, size_t max_bytes, std::string& read) {
  for (Response piece; merger.Next(max_bytes, piece); piece.Clear()) {
    ASSERT_FALSE(piece.data().empty());
    ASSERT_LE(piece.data().size(), max_bytes);
    ASSERT_EQ(piece.skipped_bytes(), 0);
    ASSERT_EQ(piece.data()[0] < 'a', piece.stream() == Response::STDERR);
    read += piece.data();
  }
}

TEST(OutputOrderTest, LiveReadsOfAnySizeGiveTheOrderOfWriting) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    WritableSpool spool(OutputLimit::Of(0), /*has_reader=*/true);
    OutputMerger merger(0, 0);
    std::string written;
    std::string read;
    for (int round = 0; round < 3; ++round) {
      written += WriteAtRandom(random, spool);
      do {
        const auto size = static_cast<int32_t>(1 + random() % 20'000);
        v1::OutputQuery query;
        query.mutable_stdout_part()->set_offset(merger.end(Response::STDOUT));
        query.mutable_stderr_part()->set_offset(merger.end(Response::STDERR));
        query.mutable_stdout_part()->set_max_bytes(size);
        query.mutable_stderr_part()->set_max_bytes(size);
        const auto answer = spool.Read(query, /*may_wait=*/false);
        for (const auto& [stream, part] :
             {std::pair(Response::STDOUT, answer->stdout_part()),
              std::pair(Response::STDERR, answer->stderr_part())}) {
          merger.Add(stream, part.offset(), part.data(), part.marks());
          merger.SetMore(stream, merger.end(stream) < part.written());
        }
        TakeAll(merger, size, read);
      } while (merger.has_more());
    }
    ASSERT_TRUE(read == written) << "seed " << seed;
  }
}

TEST(OutputOrderTest, WhatIsSentToTheStoreGivesTheOrderOfWriting) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    WritableSpool spool(OutputLimit::None(), /*has_reader=*/false);
    const std::string written = WriteAtRandom(random, spool);
    spool.FlushAll();
    OutputMerger merger(0, 0);
    merger.ExpectMarkedOutput(true);
    std::string read;
    while (const auto sent = spool.Take(1 + random() % 20'000)) {
      merger.Add(sent->stream() == v1::Output::STDOUT ? Response::STDOUT
                                                      : Response::STDERR,
                 sent->offset(), sent->data(), sent->marks());
      TakeAll(merger, 1 + random() % 20'000, read);
    }
    ASSERT_TRUE(read == written) << "seed " << seed;
  }
}

TEST(OutputOrderTest, MarksAreBoundedAndNoByteIsLostForThat) {
  WritableSpool spool(OutputLimit::None(), /*has_reader=*/false);
  constexpr int kTurns = 200'000;
  for (int i = 0; i < kTurns; ++i) {
    spool.Write(process::SpoolStream::kStdout, "a");
    spool.Write(process::SpoolStream::kStderr, "A");
  }
  spool.FlushAll();
  int marks = 0;
  size_t bytes = 0;
  while (const auto sent = spool.Take(kMiB)) {
    EXPECT_LE(sent->marks_size(), kMaxMarksPerChunk);
    marks += sent->marks_size();
    bytes += sent->data().size();
  }
  EXPECT_LE(marks, 65'536);
  EXPECT_EQ(bytes, 2 * kTurns);
}

TEST(JobIdRangesTest, BehavesAsASetAndSurvivesTheStore) {
  constexpr int64_t kIds = 60;
  std::mt19937 random(1);
  JobIdRanges ranges;
  std::set<JobId> expected;
  for (int step = 0; step < 2000; ++step) {
    const JobId first(1 + static_cast<int64_t>(random() % kIds));
    const JobId last = first + static_cast<int64_t>(random() % 6);
    const bool add = random() % 2 == 0;
    add ? ranges.Add(first, last) : ranges.Remove(first, last);
    for (JobId id = first; id <= last; ++id) {
      if (add) expected.insert(id);
      if (!add) expected.erase(id);
    }
    record::Attachment stored;
    ranges.Store(stored);
    ASSERT_EQ(JobIdRanges(stored).ranges(), ranges.ranges());
    ASSERT_EQ(ranges.Ids(JobId(2 * kIds)),
              std::vector(expected.begin(), expected.end()));
    ASSERT_EQ(ranges.Contains(first - 1), expected.contains(first - 1));
  }
}

}  // namespace
}  // namespace drover
