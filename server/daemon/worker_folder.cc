#include "server/daemon/worker_folder.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "drover/paths.h"

namespace drover {
namespace {

constexpr int kMaxEqualWorkers = 1024;

// A later release must arrive at the same digest.
std::string ShortDigest(const std::string& text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         digest.data());
  return absl::BytesToHexString({reinterpret_cast<char*>(digest.data()), 6});
}

// If it is in use, the folder is not returned.
std::optional<WorkerFolder> TryToLock(const std::filesystem::path& path) {
  Descriptor lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return std::nullopt;
  return WorkerFolder{path, std::move(lock)};
}

bool HasWaitingHelper(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error);
       !error && entry != end(entry); entry.increment(error)) {
    if (entry->is_socket(error)) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<WorkerFolder> AcquireWorkerFolder(
    const std::string& name, const std::set<std::string>& masters) {
  const std::filesystem::path parent = DefaultDataDir();
  std::error_code error;
  if (std::filesystem::create_directories(parent, error))
    chmod(parent.c_str(), S_IRWXU);
  const std::string digest =
      ShortDigest(absl::StrCat(name, "\n", absl::StrJoin(masters, "\n")));
  const auto path_of = [&](int number) {
    return parent / absl::StrCat("helpers-", digest, "-", number);
  };
  for (int i = 0; std::filesystem::exists(path_of(i), error); ++i) {
    if (!HasWaitingHelper(path_of(i))) continue;
    if (auto folder = TryToLock(path_of(i))) return *std::move(folder);
  }
  for (int i = 0; i < kMaxEqualWorkers; ++i) {
    if (mkdir(path_of(i).c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      const int why = errno;
      return absl::ErrnoToStatus(why, "cannot make " + path_of(i).native());
    }
    if (auto folder = TryToLock(path_of(i))) return *std::move(folder);
  }
  return absl::UnavailableError("cannot lock a folder in " + parent.native());
}

}  // namespace drover
