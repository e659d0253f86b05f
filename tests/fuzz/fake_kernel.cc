#include "tests/fuzz/fake_kernel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_split.h"

namespace drover::fuzz {
namespace {

FakeKernel* fake_kernel = nullptr;

std::string LastPart(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

int FailWith(int error) {
  errno = error;
  return -1;
}

int FileOf(const std::string& bytes) {
  const int file = memfd_create("fake", MFD_CLOEXEC);
  if (pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return file;
}

ssize_t Answer(const std::string& name, void* buffer, size_t size) {
  const auto bytes = fake_kernel->Take(name);
  return bytes ? static_cast<ssize_t>(
                     bytes->copy(static_cast<char*>(buffer), size))
               : FailWith(ENOENT);
}

}  // namespace

FakeKernel::FakeKernel(std::string_view script) {
  const std::string text(script);
  for (const absl::string_view part : absl::StrSplit(text, "@@")) {
    const std::pair<std::string, std::string> answer =
        absl::StrSplit(part, absl::MaxSplits('\n', 1));
    Add(answer.first, answer.second);
  }
  fake_kernel = this;
}

FakeKernel::~FakeKernel() { fake_kernel = nullptr; }

void FakeKernel::Add(const std::string& name, std::string_view bytes) {
  answers_[name].emplace_back(bytes);
}

std::optional<std::string> FakeKernel::Take(const std::string& name) {
  std::deque<std::string>& answers = answers_[name];
  if (answers.empty()) return std::nullopt;
  std::string next = answers.front();
  if (answers.size() > 1 || name == "netlink") answers.pop_front();
  return next;
}

// The linker dictates these names.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

int __real_open(const char* path, int flags, ...);
ssize_t __real_readlink(const char* path, char* buffer, size_t size);
int __real_socket(int domain, int type, int protocol);
ssize_t __real_send(int socket, const void* bytes, size_t size, int flags);
ssize_t __real_recv(int socket, void* buffer, size_t size, int flags);

int __wrap_open(const char* path, int flags, ...) {
  if (fake_kernel != nullptr) {
    const auto bytes = fake_kernel->Take(LastPart(path));
    return bytes ? FileOf(*bytes) : FailWith(ENOENT);
  }
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return __real_open(path, flags, mode);
}

ssize_t __wrap_readlink(const char* path, char* buffer, size_t size) {
  return fake_kernel != nullptr ? Answer(">" + LastPart(path), buffer, size)
                                : __real_readlink(path, buffer, size);
}

int __wrap_socket(int domain, int type, int protocol) {
  return fake_kernel != nullptr ? FileOf("")
                                : __real_socket(domain, type, protocol);
}

ssize_t __wrap_send(int socket, const void* bytes, size_t size, int flags) {
  return fake_kernel != nullptr ? static_cast<ssize_t>(size)
                                : __real_send(socket, bytes, size, flags);
}

ssize_t __wrap_recv(int socket, void* buffer, size_t size, int flags) {
  return fake_kernel != nullptr ? Answer("netlink", buffer, size)
                                : __real_recv(socket, buffer, size, flags);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace drover::fuzz
