// Lays out the processes, threads and stacks of a diagnosis as printable lines.
// The diagnosis's *chain* says who waits for whom: it begins at the job's main
// process, and each *link* is a thread or process that waits for the next.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cli/output/text.h"
#include "drover/v1/diagnosis.pb.h"

namespace drover::cli {

// Returns the process tree. The threads of the chain each get a line. Other
// threads, and childless processes, share a line if they wait in the same way.
Lines ProcessTree(const v1::Diagnosis& diagnosis);

struct StackView {
  // Whose stack it is: "python3 (pid 7, thread 9)".
  std::string owner;
  Lines frames;
  // How many more of the threads that matter have the same stack.
  int64_t alike = 0;
};

// Returns the stacks that explain the hang, at most 4. The one nearest to the
// end of the chain comes first.
std::vector<StackView> StacksThatMatter(const v1::Diagnosis& diagnosis);

}  // namespace drover::cli
