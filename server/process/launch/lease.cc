#include "server/process/launch/lease.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

namespace drover::process {

std::unique_ptr<Lease> Lease::Create() {
  Descriptor file(memfd_create("lease", MFD_CLOEXEC));
  if (!file.valid() || ftruncate(file.get(), sizeof(SharedTime)) != 0)
    return nullptr;
  return Open(std::move(file));
}

std::unique_ptr<Lease> Lease::Open(Descriptor file) {
  void* const memory = mmap(nullptr, sizeof(SharedTime), PROT_READ | PROT_WRITE,
                            MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  return std::unique_ptr<Lease>(
      new Lease(std::move(file), static_cast<SharedTime*>(memory)));
}

Lease::~Lease() { munmap(end_, sizeof(SharedTime)); }

}  // namespace drover::process
