#include <string>

#include "drover/worker.h"

int main(int argc, char** argv) {
  const auto reverse = [](drover::JobContext& job) {
    return std::string(job.payload().rbegin(), job.payload().rend());
  };
  return drover::Main(argc, argv, {{"reverse", reverse}});
}
