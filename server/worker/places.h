// Tells whether a job would touch something that other jobs hang on, from the
// paths and hosts in its arguments and from its folder. Such a thing is a
// *suspect*; see Suspects in worker_channel.proto.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "drover/v1/diagnosis.pb.h"

namespace drover::worker {

// The files, mounts and hosts that a job seems to name. Any word may be a path,
// also within a script or an option, since the job's program is not known.
class Places {
 public:
  // `folder` is the job's working folder, or empty for this process's. This
  // follows symbolic links on local disks, so it can block if one is failing.
  // It never touches a remote mount. The methods do no I/O.
  Places(const std::vector<std::string>& arguments, const std::string& folder);

  // Whether the job names a suspect, such as "mount:/mnt/scans", "host:db:5432"
  // or "file:/run/in".
  // Learns the addresses of the job's words from the text of /etc/hosts.
  void AddKnownHosts(std::string_view hosts_file);

  bool Names(std::string_view suspect) const;

  // Returns the suspect for what the job hangs on, or an empty string if the
  // job does not name that.
  std::string SuspectFor(const v1::HangCause& cause) const;

 private:
  void AddArgument(std::string_view argument, const std::string& folder);
  void AddPath(std::string_view word, const std::string& folder);
  void AddHostName(std::string_view word);
  std::string SuspectForPeer(const std::string& address) const;

  std::set<std::string, std::less<>> paths_;
  std::set<std::string, std::less<>> mount_points_;
  // Everything that could be a host or a port, in lower case.
  std::set<std::string, std::less<>> tokens_;
  // The names that are written as hosts, as in a URL, each with its port or "".
  std::set<std::pair<std::string, std::string>> host_names_;
  // The tokens that /etc/hosts knows, by their address.
  std::map<std::string, std::string, std::less<>> known_hosts_;
  // The word before the one that is being added, which may be its option.
  std::string last_word_;
};

}  // namespace drover::worker
