#include "runtime/symbols.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <memory>
#include <span>
#include <string_view>

namespace emulator {
namespace {

std::string demangle(const char* symbol) {
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

template <typename T>
std::span<const T> table(const std::string& file, std::size_t offset, std::size_t count) {
  return {reinterpret_cast<const T*>(file.data() + offset), count};
}

}  // namespace

// Kernels are not exported, so dladdr does not know their names. The file's own symbol table does.
std::string function_name(const void* entry) {
  Dl_info info{};
  link_map* object = nullptr;
  if (!dladdr1(entry, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP)) return fmt::format("{}", entry);
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(entry) - object->l_addr;
  std::ifstream stream(*object->l_name ? object->l_name : "/proc/self/exe", std::ios::binary);
  const std::string file(std::istreambuf_iterator<char>(stream), {});
  if (file.empty()) return fmt::format("{}", entry);

  const auto& header = table<Elf64_Ehdr>(file, 0, 1)[0];
  const auto sections = table<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    for (const Elf64_Sym& symbol : table<Elf64_Sym>(file, section.sh_offset, section.sh_size / sizeof(Elf64_Sym))) {
      if (symbol.st_value == offset && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) {
        return demangle(&file[sections[section.sh_link].sh_offset + symbol.st_name]);
      }
    }
  }
  return fmt::format("{}+{:#x}", info.dli_fname, offset);
}

unsigned launch_bound(const void* entry) {
#ifdef __x86_64__
  constexpr std::string_view kNoOp = "\x90";
#else
  constexpr std::string_view kNoOp = "\x1f\x20\x03\xd5";
#endif
  const char* code = static_cast<const char*>(entry);
  unsigned count = 0;
  while (std::string_view(code -= kNoOp.size(), kNoOp.size()) == kNoOp) ++count;
  // Alignment may have added a few, and a block takes whole warps.
  return count / 32 * 32;
}

}  // namespace emulator
