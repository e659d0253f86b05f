// What a command's processes may do, where that differs from what the server
// may: the user that they run as, and how they are kept from Drover's files.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::process {

// A subfolder of each data folder. It has a hard link to the server's socket,
// and a mount namespace shows it in the data folder's place.
inline constexpr std::string_view kConfinedFolderName = "confined";

struct Account {
  std::string name;
  std::string home;
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

// With any of these but kNone, the processes get the mark of mark.h and cannot
// gain privileges.
enum class Confinement {
  kNone,
  // A mount namespace, which needs CAP_SYS_ADMIN.
  kMountNamespace,
  // A mount namespace inside a user namespace, which needs no privilege.
  kUserNamespace,
  kLandlock,
  // File permissions alone, which are checked before the command starts.
  kOtherUser,
  // No file is hidden.
  kMarkOnly,
};

// All paths are absolute. They are resolved anew for each command.
struct ProtectedPaths {
  // Those that no server or worker has used are passed over.
  std::vector<std::string> data_folders;
  std::vector<std::string> hidden_files;
  std::vector<std::string> read_only_files;
  // Where jobs are expected to keep files of their own, such as HOME. If one is
  // in a data folder, only Drover's own files are hidden there.
  std::vector<std::string> work_folders;
};

struct Rights {
  enum class Purpose {
    kJob,
    // The command must be able to read the job's process `inspected`.
    kInspect,
    // The last two start no program, and exit with 0 if they succeed. This one
    // only takes on the rights.
    kProbe,
    // This one hides files that have been replaced from the running jobs.
    kHideAgain,
  };

  Purpose purpose = Purpose::kJob;
  pid_t inspected = 0;
  // Unset means the server's user.
  std::optional<Account> user;
  Confinement confinement = Confinement::kNone;
  ProtectedPaths paths;
};

}  // namespace drover::process
