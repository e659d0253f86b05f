// Telling what a job has written into a watched folder from what has arrived
// there, by names and times.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/feeds/folder/folder_state.h"

namespace drover::feeds {

// The name without an extension that begins with a letter.
std::string StemOf(const std::string& name);
// The name, and what is left as each such extension is taken off: the stems of
// the items whose output it could be.
std::vector<std::string> SourceStemsOf(const std::string& name);

// These two set items aside: they record them as dealt with, without a job.
// They must follow each scan, before any result is acted on.

// Sets aside an item that has changed during three of its own jobs in a row,
// and the fourth of a chain in which each item is named after the one before
// and changed while that one's job ran.
absl::Status StopLoops(const std::string& feed, FolderState& state,
                       const BlockingMasterClient& master);

// Sets aside each new item that changed while the job of an item of its stem
// ran. Gives the new items that must wait for a job to finish before that can
// be told.
absl::StatusOr<std::set<const ItemState*>> SetAsideSameStemOutput(
    const std::string& feed, FolderState& state,
    const BlockingMasterClient& master);

}  // namespace drover::feeds
