// Guesses, from names and times, which items (files or subfolders of a watched
// folder) were written by the feed's own jobs. Submitting such items could make
// the feed loop for ever.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/feeds/folder/folder_state.h"

namespace drover::feeds {

// A stem is a name without its last extension, if that begins with a letter.
std::string StemOf(const std::string& name);
// Returns the stems of the items from which `name` could have been produced.
// For a.tif.gz, they are a.tif.gz, a.tif and a.
std::vector<std::string> SourceStemsOf(const std::string& name);

// The next two functions set items aside, which means recording them as handled
// without a job. Call them after each scan, before acting on any job's result.

// Sets aside an item that has changed during three of its own jobs in a row.
// Also ends a chain such as a, a.gz, a.gz.gz, in which each item appears during
// the previous one's job, by setting aside its fourth item.
absl::Status StopLoops(FolderState& state);

// Sets aside each new item that changed during the job of an item with the same
// stem, such as a.pdf beside a.tif. Returns the new items that cannot be
// decided until such a job has finished.
absl::StatusOr<std::set<const ItemState*>> SetAsideSameStemOutput(
    FolderState& state);

}  // namespace drover::feeds
