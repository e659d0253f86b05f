// The folder that an attempt gets as DROVER_TMPDIR.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

#include "client/base/descriptor.h"
#include "server/process/confine/rights.h"

namespace drover::process {

// Gives one attempt at a time an empty folder under a new name.
//
// The folder lies in a "holder", which is made in $TMPDIR, or failing that in
// /var/tmp or /dev/shm. Making and removing a folder is slow, so one that an
// attempt has not touched is only renamed for the next. The holder is locked
// for as long as it is in use.
class ScratchFolder {
 public:
  ScratchFolder() = default;
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { Remove(); }

  // Returns whether there is now an empty folder at path().
  bool Acquire();
  // Afterwards nothing is at the path that Acquire gave.
  void Release();
  // Like Release, but it keeps nothing, and also removes the holder's files.
  void Remove();

  // Makes an acquired folder this user's, and lets the user reach it.
  bool GiveTo(const Account& user);

  std::string path() const;
  // The caller may put other files of the attempt here.
  const std::string& holder_path() const { return holder_path_; }

 private:
  bool MakeIn(const std::string& temp_folder);

  std::string holder_path_;
  Descriptor holder_;
  Descriptor folder_;
  // The folder's name.
  uint64_t number_ = 0;
  // The folder's status when it was last acquired.
  struct stat acquired_ = {};
};

// Removes this user's holders that are not locked, which a helper leaves behind
// if it is killed. It may take long, or hang.
void RemoveAbandonedScratchFolders();

}  // namespace drover::process
