// Names what a job hangs on, in the same words for the CLI and the log.
#pragma once

#include <string>

#include "drover/v1/diagnosis.pb.h"

namespace drover {

// Returns a printable phrase of at most 1 KiB, such as "the mount /mnt/scans",
// or "" if the diagnosis has no cause. Jobs that hang on the same thing get the
// same phrase.
std::string DescribeHangCause(const v1::Diagnosis& diagnosis);

// Returns the last link of the chain that is inside the job, or null if there
// is none. That is where the job itself hangs.
const v1::Diagnosis::Wait* LastWaitInJob(const v1::Diagnosis& diagnosis);

// Returns the printable name of the process that hangs, or "" if the diagnosis
// has no processes. Without a chain it is the last process of the tree.
std::string HungProcessName(const v1::Diagnosis& diagnosis);

}  // namespace drover
