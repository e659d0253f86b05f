// Replays the corpus: the seeds, and each input that has found a fault.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>

#include "tests/fuzz/targets.h"

namespace drover::fuzz {
namespace {

TEST(Corpus, EveryTargetKeepsItsPromisesForEachInputAndEachBeginningOfOne) {
  std::set<std::string> replayed;
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(DROVER_CORPUS)) {
    if (file.is_directory()) continue;
    const std::string name = file.path().parent_path().filename();
    ASSERT_TRUE(Targets().contains(name)) << file;
    replayed.insert(name);
    std::ifstream in(file.path(), std::ios::binary);
    const std::string input(std::istreambuf_iterator<char>(in), {});
    for (size_t size = 0; size <= input.size(); ++size) {
      // A copy, so that AddressSanitizer sees a read past its end.
      const std::vector<char> bytes(input.data(), input.data() + size);
      ASSERT_NO_THROW(Targets().at(name)({bytes.data(), size}))
          << "the first " << size << " bytes of " << file;
    }
  }
  EXPECT_EQ(replayed.size(), Targets().size());
}

}  // namespace
}  // namespace drover::fuzz
