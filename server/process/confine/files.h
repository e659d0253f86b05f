// Small operations on files that this folder's parts share. Any may hang.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/base/descriptor.h"

namespace drover::process {

// Returns the names in a folder, without "." and "..", or none if it cannot be
// read.
std::vector<std::string> NamesIn(const std::string& folder);

// Returns the folder that holds an absolute path other than "/".
std::string ParentOf(const std::string& path);

// Opens a file only to refer to it. A symbolic link is not followed.
Descriptor OpenHandle(const std::string& path);

// Returns a path to an open file, which works even if the file has since been
// renamed or mounted over.
std::string PathOf(const Descriptor& file);

// Returns an absolute path without its symbolic links. It need not exist. Each
// folder, link and file that the lookup passes is added to `steps`.
std::string ResolvePath(const std::string& path, std::set<std::string>& steps);

// Returns whether this process's user may write to a file or folder, or owns it
// and so could allow that.
bool CanChange(const std::string& path);

// Removes all that it can from a folder, whatever the modes and the depth. It
// follows no symbolic link and enters no mount.
void EmptyFolder(const Descriptor& folder);

}  // namespace drover::process
