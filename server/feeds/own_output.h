// Telling what a job has written into a watched folder from what has arrived
// there, by names and times. It is for folders whose `output` is not set.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/feeds/ledger.h"

namespace drover::feeds {

// The name without an extension that begins with a letter.
std::string StemOf(const std::string& name);
// The name, and what is left as each such extension is taken off: the stems of
// the items whose output it could be.
std::vector<std::string> SourceStemsOf(const std::string& name);

// Records as dealt with each new item that changed while the job of an item of
// its stem ran, and each item that has changed during three of its own jobs in
// a row. Gives the new items that must wait for a job to finish before that can
// be told.
absl::StatusOr<std::set<const Entry*>> SetOwnOutputAside(
    const std::string& feed, Ledger& ledger, const Desk& desk);

}  // namespace drover::feeds
