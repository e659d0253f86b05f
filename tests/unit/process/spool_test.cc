// Writes seeded random streams to a spool, and reads them back.

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "server/process/launch/spool_reader.h"
#include "server/process/launch/spool_writer.h"

namespace drover::process {
namespace {

class SpoolTest : public ::testing::TestWithParam<int64_t> {
 protected:
  static constexpr SpoolStream kOut = SpoolStream::kStdout;

  SpoolTest() {
    memory_->state().Reset();
    state_.head_bytes = GetParam();
    for (size_t i = 0; i < stream_.size(); i += 7)
      stream_[i] = static_cast<char>(random_());
  }

  void AppendSome() {
    const std::string_view rest = std::string_view(stream_).substr(state_.size);
    ASSERT_EQ(writer_.Append(kOut, rest.substr(0, random_() % 400'000)), 0);
    if (reader_.lacks_file()) reader_.SetFile(Descriptor(dup(writer_.file())));
  }

  // Reads at a random place, and returns the offsets that it asked for and got.
  std::pair<int64_t, int64_t> ReadSome() {
    const auto offset = static_cast<int64_t>(random_() % (state_.size + 1));
    const auto [held, bytes] = reader_.Read(kOut, offset, state_.size, 300'000);
    EXPECT_EQ(bytes.empty(), held == state_.size);
    EXPECT_TRUE(bytes == std::string_view(stream_).substr(held, bytes.size()));
    return {offset, held};
  }

  std::mt19937 random_{1};
  std::string stream_ = std::string(3 * kSpoolTailBytes + 12'345, ' ');
  const std::unique_ptr<SharedMemory> memory_ = SharedMemory::Create();
  SpoolWriter writer_{*memory_};
  SpoolReader reader_{*memory_};
  SharedStream& state_ = reader_.StateOf(kOut);
};

TEST_P(SpoolTest, HoldsTheHeadAndTheTailInBoundedSpace) {
  state_.needed_from = kNothingNeeded;
  while (state_.size < std::ssize(stream_)) {
    ASSERT_TRUE(writer_.HasRoom(kOut, /*stopping=*/false));
    AppendSome();
    const auto [asked, got] = ReadSome();
    if (asked < GetParam() || asked >= state_.size - kSpoolTailBytes) {
      ASSERT_EQ(got, asked);
    }
  }
  EXPECT_LE(lseek(writer_.file(), 0, SEEK_END),
            GetParam() + kSpoolTailBytes + 2 * kSpoolBlockBytes);
}

TEST_P(SpoolTest, HoldsWhatIsNeededAndGrowsOnlyWhileNobodyCanTakeIt) {
  while (state_.size < std::ssize(stream_)) {
    memory_->state().away = false;
    ASSERT_EQ(writer_.HasRoom(kOut, /*stopping=*/false),
              state_.size < GetParam() + kLeadBytes);
    memory_->state().away = true;
    ASSERT_TRUE(writer_.HasRoom(kOut, /*stopping=*/false));
    AppendSome();
    const auto [asked, got] = ReadSome();
    ASSERT_EQ(got, asked);
  }
}

INSTANTIATE_TEST_SUITE_P(Heads, SpoolTest,
                         ::testing::Values(0, 1001, kMaxSpoolHeadBytes));

}  // namespace
}  // namespace drover::process
