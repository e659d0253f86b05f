// A worker with one task of its own:
//   checksum worker --master unix:$HOME/.local/state/drover/drover.sock
//   drover run --task checksum -- /etc/hostname
// Without `worker --master`, it is a whole server.

#include <fstream>
#include <iterator>
#include <numeric>

#include "drover/worker.h"

absl::StatusOr<std::string> Checksum(drover::JobContext& job) {
  std::ifstream file(job.args().at(0), std::ios::binary);
  if (!file) return absl::NotFoundError("cannot open " + job.args().at(0));
  const auto add = [](uint64_t sum, unsigned char byte) { return sum + byte; };
  return std::to_string(
      std::accumulate(std::istreambuf_iterator(file), {}, uint64_t{0}, add));
}

int main(int argc, char** argv) {
  return drover::Main(argc, argv, {{"checksum", Checksum}});
}
