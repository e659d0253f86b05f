#include "server/process/stacks/symbols.h"

#include <cxxabi.h>
#include <dwarf.h>

#include <cstdlib>
#include <memory>
#include <optional>

namespace drover::process {
namespace {

// libdw and the demangler return memory from malloc.
struct FreeMemory {
  void operator()(void* memory) const { std::free(memory); }
};

std::string TextOrEmpty(const char* text) {
  return text == nullptr ? "" : text;
}

// Returns "ns::Class::Method", without its parameters or its symbol's version.
std::string PlainFunctionName(const char* symbol) {
  std::string name = TextOrEmpty(symbol);
  name = name.substr(0, name.find('@'));
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, FreeMemory> demangled(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr));
  if (demangled == nullptr) return name;
  name = demangled.get();
  constexpr std::string_view kUnnamed = "(anonymous namespace)::";
  for (size_t at = 0; (at = name.find(kUnnamed)) != std::string::npos;)
    name.erase(at, kUnnamed.size());
  // Go back from the last parenthesis to the one that opens the parameters. The
  // index wraps around below 0, which ends the loop.
  int depth = 0;
  for (size_t at = name.rfind(')'); at < name.size(); --at) {
    if (name[at] == ')') ++depth;
    if (name[at] == '(' && --depth == 0) return name.substr(0, at);
  }
  return name;
}

// Finds the compilation unit of an address in the file, that is, without the
// offset (bias) at which the module was loaded.
// Clang writes no index of addresses, and then each unit has to be asked.
std::optional<Dwarf_Die> FindUnit(Dwarf* dwarf, Dwarf_Addr address) {
  Dwarf_Die die;
  if (dwarf_addrdie(dwarf, address, &die) != nullptr) return die;
  for (Dwarf_CU* unit = nullptr;
       dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &die, nullptr) ==
       0;) {
    if (dwarf_haspc(&die, address) > 0) return die;
  }
  return std::nullopt;
}

// Returns the inlined calls around `address`, with the innermost first.
std::vector<Dwarf_Die> FindInlinedCalls(Dwarf_Die& unit, Dwarf_Addr address) {
  std::vector<Dwarf_Die> calls;
  const auto search = [&](Dwarf_Die& parent, auto& recurse) -> bool {
    Dwarf_Die child;
    for (int end = dwarf_child(&parent, &child); end == 0;
         end = dwarf_siblingof(&child, &child)) {
      const bool holds = dwarf_haspc(&child, address) > 0;
      // The code of a lambda or a local class lies outside its parent's.
      const bool found = recurse(child, recurse) || holds;
      if (holds && dwarf_tag(&child) == DW_TAG_inlined_subroutine)
        calls.push_back(child);
      if (found) return true;
    }
    return false;
  };
  search(unit, search);
  return calls;
}

Dwarf_Word NumberAttribute(Dwarf_Die& die, unsigned int name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &number);
  return number;
}

}  // namespace

std::vector<StackFrame> Symbolize(Dwfl* session, uint64_t address) {
  Dwfl_Module* module = dwfl_addrmodule(session, address);
  if (module == nullptr) return {StackFrame()};
  StackFrame frame = {.module = TextOrEmpty(dwfl_module_info(
                          module, nullptr, nullptr, nullptr, nullptr, nullptr,
                          nullptr, nullptr))};
  std::vector<StackFrame> frames;
  Dwarf_Addr bias = 0;
  Dwarf* dwarf = dwfl_module_getdwarf(module, &bias);
  std::optional<Dwarf_Die> unit;
  if (dwarf != nullptr) unit = FindUnit(dwarf, address - bias);
  if (unit) {
    if (Dwarf_Line* line = dwarf_getsrc_die(&*unit, address - bias)) {
      frame.file = TextOrEmpty(dwarf_linesrc(line, nullptr, nullptr));
      dwarf_lineno(line, &frame.line);
    }
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(&*unit, &files, nullptr);
    for (Dwarf_Die& call : FindInlinedCalls(*unit, address - bias)) {
      frame.function = TextOrEmpty(dwarf_diename(&call));
      frames.push_back(frame);
      frame.file = TextOrEmpty(dwarf_filesrc(
          files, NumberAttribute(call, DW_AT_call_file), nullptr, nullptr));
      frame.line = static_cast<int>(NumberAttribute(call, DW_AT_call_line));
    }
  }
  // In a stripped file the nearest symbol may be that of another function.
  GElf_Off offset = 0;
  GElf_Sym symbol = {};
  const char* name = dwfl_module_addrinfo(module, address, &offset, &symbol,
                                          nullptr, nullptr, nullptr);
  frame.function = offset < symbol.st_size ? PlainFunctionName(name) : "";
  frames.push_back(frame);
  return frames;
}

bool Defines(Dwfl* session, const std::string& path, std::string_view symbol) {
  struct Search {
    const std::string& path;
    Dwfl_Module* module = nullptr;
  } search = {path};
  dwfl_getmodules(
      session,
      [](Dwfl_Module* module, void**, const char* name, Dwarf_Addr,
         void* argument) -> int {
        auto& state = *static_cast<Search*>(argument);
        if (state.path == name) state.module = module;
        return DWARF_CB_OK;
      },
      &search, 0);
  const int count = dwfl_module_getsymtab(search.module);
  for (int i = 0; i < count; ++i) {
    GElf_Sym entry;
    GElf_Addr address = 0;
    const char* name = dwfl_module_getsym_info(
        search.module, i, &entry, &address, nullptr, nullptr, nullptr);
    if (name != nullptr && name == symbol && entry.st_shndx != SHN_UNDEF)
      return true;
  }
  return false;
}

}  // namespace drover::process
