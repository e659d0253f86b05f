#include "server/daemon/worker_folder.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "drover/paths.h"

namespace drover {
namespace {

constexpr int kMaxEqualWorkers = 1024;
constexpr char kOwnerFileName[] = "owner";
constexpr char kMasterTrait[] = "master ";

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

// The lines of a folder's owner file. The pid stays the same at a restart.
std::set<std::string> TraitsOf(const Settings& settings) {
  std::set<std::string> traits = {absl::StrCat("pid ", getpid())};
  for (const std::string& master : settings.masters)
    traits.insert(kMasterTrait + master);
  for (const auto& [key, value] : settings.labels)
    traits.insert(absl::StrCat("label ", key, "=", value));
  return traits;
}

// Returns nothing if the folder has commands that this worker has no claim to.
std::optional<int> Likeness(const std::filesystem::path& folder,
                            const std::set<std::string>& traits) {
  int likeness = 0;
  bool shares_a_master = false;
  std::ifstream owner(folder / kOwnerFileName);
  for (std::string trait; std::getline(owner, trait);) {
    const bool shared = traits.contains(trait);
    likeness += shared ? 2 : -2;
    shares_a_master |= shared && trait.starts_with(kMasterTrait);
  }
  if (!HasWaitingHelper(folder)) return likeness;
  return shares_a_master ? std::optional(likeness + 1) : std::nullopt;
}

}  // namespace

absl::StatusOr<WorkerFolder> AcquireWorkerFolder(const Settings& settings) {
  const std::filesystem::path parent = DefaultDataDir();
  std::error_code error;
  if (std::filesystem::create_directories(parent, error))
    chmod(parent.c_str(), S_IRWXU);
  const char* gpus = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string digest = ShortDigest(
      absl::StrCat(settings.fixed.name, "\n", gpus != nullptr ? gpus : "all"));
  const auto path_of = [&](int number) {
    return parent / absl::StrCat("helpers-", digest, "-", number);
  };
  const std::set<std::string> traits = TraitsOf(settings);
  std::multimap<int, std::filesystem::path, std::greater<>> by_likeness;
  int count = 0;
  for (; std::filesystem::exists(path_of(count), error); ++count) {
    if (const std::optional<int> likeness = Likeness(path_of(count), traits))
      by_likeness.emplace(*likeness, path_of(count));
  }
  for (const auto& [likeness, path] : by_likeness) {
    if (auto folder = TryToLock(path)) return *std::move(folder);
  }
  for (; count < kMaxEqualWorkers; ++count) {
    if (mkdir(path_of(count).c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      const int why = errno;
      return absl::ErrnoToStatus(why, "cannot make " + path_of(count).native());
    }
    if (auto folder = TryToLock(path_of(count))) return *std::move(folder);
  }
  return absl::UnavailableError("cannot lock a folder in " + parent.native());
}

void DescribeOwner(const WorkerFolder& folder, const Settings& settings) {
  std::ofstream owner(folder.path / kOwnerFileName);
  for (const std::string& trait : TraitsOf(settings)) owner << trait << '\n';
}

}  // namespace drover
