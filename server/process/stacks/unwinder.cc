#include "server/process/stacks/unwinder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

// DWARF's numbers for the registers.
#if defined(__aarch64__)
constexpr int kStackPointerRegister = 31;
constexpr int kFramePointerRegister = 29;
#else
constexpr int kStackPointerRegister = 7;
constexpr int kFramePointerRegister = 6;
#endif

constexpr size_t kMaxUnwoundFrames = 64;
constexpr uint64_t kMaxSearchedStackBytes = uint64_t{128} << 10;
constexpr uint64_t kWordBytes = sizeof(uint64_t);

// libdw has had dwfl_frame_reg since version 0.188.
std::optional<uint64_t> ReadRegister(Dwfl_Frame* frame, int number) {
  Dwarf_Word value = 0;
  if (dwfl_frame_reg(frame, number, &value) != 0) return std::nullopt;
  return value;
}

// Returns `size` bytes of code from a module's file, or null.
const unsigned char* FindCode(Dwfl_Module* module, Dwarf_Addr address,
                              size_t size) {
  Dwarf_Addr bias = 0;
  Elf* elf = dwfl_module_getelf(module, &bias);
  size_t file_size = 0;
  const char* file = elf_rawfile(elf, &file_size);
  GElf_Phdr segment;
  for (int i = 0; file != nullptr && gelf_getphdr(elf, i, &segment) != nullptr;
       ++i) {
    const uint64_t within = address - bias - segment.p_vaddr;
    const uint64_t offset = segment.p_offset + within;
    if (segment.p_type == PT_LOAD && within < segment.p_filesz &&
        offset < file_size && size <= file_size - offset) {
      return reinterpret_cast<const unsigned char*>(file) + offset;
    }
  }
  return nullptr;
}

// Whether `address` is in the PLT, through which other modules are called.
bool IsStub(Dwfl_Module* module, Dwarf_Addr address) {
  Dwarf_Addr bias = 0;
  Elf* elf = dwfl_module_getelf(module, &bias);
  size_t names = 0;
  if (elf_getshdrstrndx(elf, &names) != 0) return false;
  GElf_Shdr header;
  for (Elf_Scn* section = elf_nextscn(elf, nullptr);
       gelf_getshdr(section, &header) != nullptr;
       section = elf_nextscn(elf, section)) {
    if (address - bias - header.sh_addr >= header.sh_size) continue;
    const char* name = elf_strptr(elf, names, header.sh_name);
    if (name != nullptr && std::string_view(name).starts_with(".plt"))
      return true;
  }
  return false;
}

// Looks only in /usr/lib/debug, as libdw's standard search would also ask
// debuginfod servers. The lines of a system library are not worth the time that
// it takes to decompress them.
int FindDebugFile(Dwfl_Module* module, void** user_data, const char* path,
                  Dwarf_Addr base, const char* file, const char* link,
                  GElf_Word checksum, char** found) {
  if (IsSystemLibrary(path)) return -1;
  return dwfl_build_id_find_debuginfo(module, user_data, path, base, file, link,
                                      checksum, found);
}

}  // namespace

Unwinder::Unwinder(pid_t pid, int memory, std::string dead_mount)
    : pid_(pid),
      memory_(memory),
      dead_mount_(std::move(dead_mount)),
      mappings_(ReadMemoryMap(pid)) {
  static constexpr Dwfl_Callbacks kFiles = {
      .find_elf =
          [](Dwfl_Module*, void** self, const char* path, Dwarf_Addr, char**,
             Elf**) { return static_cast<Unwinder*>(*self)->OpenModule(path); },
      .find_debuginfo = FindDebugFile};
  // libdw is shown one thread, whose registers are those in `start_`.
  static constexpr Dwfl_Thread_Callbacks kThread = {
      .next_thread = [](Dwfl*, void*, void**) -> pid_t { return 0; },
      .get_thread =
          [](Dwfl*, pid_t, void* self, void** thread) {
            *thread = self;
            return true;
          },
      .memory_read =
          [](Dwfl*, Dwarf_Addr address, Dwarf_Word* result, void* self) {
            const auto word = static_cast<Unwinder*>(self)->ReadWord(address);
            *result = word.value_or(0);
            return word.has_value();
          },
      .set_initial_registers =
          [](Dwfl_Thread* thread, void* self) {
            const Registers& start = static_cast<Unwinder*>(self)->start_;
            dwfl_thread_state_register_pc(thread, start.program_counter);
            if (start.frame_pointer) {
              dwfl_thread_state_registers(thread, kFramePointerRegister, 1,
                                          &*start.frame_pointer);
            }
            return dwfl_thread_state_registers(thread, kStackPointerRegister, 1,
                                               &start.stack_pointer);
          }};
  session_ = dwfl_begin(&kFiles);
  ReportModules();
  dwfl_attach_state(session_, nullptr, pid_, &kThread, this);
}

// A module is a run of mappings of one file that has code in it.
void Unwinder::ReportModules() {
  std::vector<Mapping> files;
  for (const Mapping& mapping : mappings_) {
    if (mapping.path.empty()) continue;
    if (files.empty() || files.back().path != mapping.path)
      files.push_back(mapping);
    files.back().end = mapping.end;
    files.back().executable |= mapping.executable;
  }
  for (const Mapping& file : files) {
    if (!file.executable) continue;
    Dwfl_Module* module =
        dwfl_report_module(session_, file.path.c_str(), file.begin, file.end);
    void** user_data = nullptr;
    if (dwfl_module_info(module, &user_data, nullptr, nullptr, nullptr, nullptr,
                         nullptr, nullptr) != nullptr) {
      *user_data = this;
    }
  }
  dwfl_report_end(session_, nullptr, nullptr);
}

int Unwinder::OpenModule(const std::string& path) const {
  if (!dead_mount_.empty() && IsWithinFolder(path, dead_mount_)) return -1;
  // The link to the program works even if its file has been replaced.
  const std::string program = ProcessFolder(pid_) + "/exe";
  const std::string file = path == ReadLink(program)
                               ? program
                               : ProcessFolder(pid_) + "/root" + path;
  struct stat status = {};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return -1;
  return open(file.c_str(), O_RDONLY | O_CLOEXEC);
}

std::vector<uint64_t> Unwinder::Unwind(uint64_t stack_pointer,
                                       uint64_t program_counter) {
  std::vector<Registers> frames = Walk({stack_pointer, program_counter});
  if (!frames.empty() && !frames.back().frame_pointer) {
    const std::vector<Registers> rest =
        WalkWithGuessedFramePointer(frames.back());
    if (!rest.empty())
      frames.insert(frames.end(), rest.begin() + 1, rest.end());
  }
  std::vector<uint64_t> addresses;
  for (const Registers& frame : frames) {
    if (!IsCode(frame.program_counter)) break;
    addresses.push_back(frame.program_counter);
  }
  return addresses;
}

std::vector<Unwinder::Registers> Unwinder::Walk(const Registers& start) {
  start_ = start;
  std::vector<Registers> frames;
  const auto add = [](Dwfl_Frame* frame, void* found) -> int {
    auto& list = *static_cast<std::vector<Registers>*>(found);
    Dwarf_Addr address = 0;
    if (!dwfl_frame_pc(frame, &address, nullptr)) return DWARF_CB_ABORT;
    // A return address lies after its call, perhaps on the next line.
    list.push_back({ReadRegister(frame, kStackPointerRegister).value_or(0),
                    list.empty() ? address : address - 1,
                    ReadRegister(frame, kFramePointerRegister)});
    return list.size() < kMaxUnwoundFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
  };
  dwfl_getthread_frames(session_, pid_, add, &frames);
  return frames;
}

// Code that keeps a frame pointer cannot be unwound without it. It points just
// below a return address, so each such place on the stack is tried in turn.
std::vector<Unwinder::Registers> Unwinder::WalkWithGuessedFramePointer(
    Registers start) {
  const auto is_code = [this](uint64_t address) { return IsCode(address); };
  const uint64_t end = start.stack_pointer + kMaxSearchedStackBytes;
  for (uint64_t at = start.stack_pointer; at < end; at += kWordBytes) {
    const std::optional<uint64_t> word = ReadWord(at + kWordBytes);
    if (!word) break;
    if (!CouldHaveCalled(*word, start.program_counter)) continue;
    start.frame_pointer = at;
    std::vector<Registers> frames = Walk(start);
    // After a wrong guess the walk soon comes to something that is not code.
    if (frames.size() > 2 &&
        std::ranges::all_of(frames, is_code, &Registers::program_counter))
      return frames;
  }
  return {};
}

// Whether the call before `return_address` could have led to `callee`. A frame
// can hold stale return addresses in variables that have not been set, and this
// rules out those that follow a direct call to another function.
bool Unwinder::CouldHaveCalled(uint64_t return_address, uint64_t callee) const {
  Dwfl_Module* module = dwfl_addrmodule(session_, return_address);
  if (!IsCode(return_address) || module == nullptr) return false;
  // On x86-64 a direct call is this byte and a 32-bit distance.
  constexpr unsigned char kDirectCall = 0xe8;
  int32_t distance = 0;
  constexpr size_t kCallBytes = 1 + sizeof distance;
  const unsigned char* call =
      FindCode(module, return_address - kCallBytes, kCallBytes);
  if (call == nullptr) return false;
  if (call[0] != kDirectCall) return true;
  std::memcpy(&distance, call + 1, sizeof distance);
  const uint64_t target = return_address + distance;
  if (IsStub(module, target)) return true;
  // The call fits if `callee` lies within the function at `target`. In a
  // stripped file that function's size is not known, so a large one is assumed.
  constexpr uint64_t kLargeFunctionBytes = uint64_t{16} << 10;
  GElf_Off offset = 0;
  GElf_Sym symbol = {};
  dwfl_module_addrinfo(module, target, &offset, &symbol, nullptr, nullptr,
                       nullptr);
  return callee - target <
         (offset < symbol.st_size ? symbol.st_size : kLargeFunctionBytes);
}

bool Unwinder::IsCode(uint64_t address) const {
  const Mapping* mapping = FindMapping(address);
  return mapping != nullptr && mapping->executable;
}

const Mapping* Unwinder::FindMapping(uint64_t address) const {
  const auto found =
      std::ranges::upper_bound(mappings_, address, {}, &Mapping::end);
  return found == mappings_.end() || found->begin > address ? nullptr : &*found;
}

// A stack is never in a mapped file, whose pages could be on a dead mount.
std::optional<uint64_t> Unwinder::ReadWord(uint64_t address) const {
  const Mapping* mapping = FindMapping(address);
  uint64_t word = 0;
  if (mapping == nullptr || !mapping->path.empty() ||
      mapping->end - address < kWordBytes ||
      pread(memory_, &word, sizeof word, static_cast<off_t>(address)) <= 0) {
    return std::nullopt;
  }
  return word;
}

}  // namespace drover::process
