#include "base/own_files.h"

#include <dlfcn.h>
#include <link.h>

#include <utility>

#include "base/error.h"

namespace outrider {
namespace {

std::filesystem::path& known_program() {
  static std::filesystem::path path;
  return path;
}

}  // namespace

std::filesystem::path own_folder() {
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_program = object == nullptr || *object->l_name == '\0';
  std::error_code ignored;
  return std::filesystem::canonical(is_program ? "/proc/self/exe" : object->l_name, ignored).parent_path();
}

std::filesystem::path own_program() {
  if (!known_program().empty()) return known_program();
  const std::filesystem::path folder = own_folder();
  // From the Python package, from bin or lib, and from a lib folder that is named for the architecture.
  for (const char* place : {"bin", "../bin", "../../bin"}) {
    std::error_code ignored;
    if (const auto path = folder / place / "outrider"; is_regular_file(path, ignored)) return path.lexically_normal();
  }
  fail("the program bin/outrider is missing beside {}; install the two together", folder.string());
}

void set_own_program(std::filesystem::path path) { known_program() = std::move(path); }

}  // namespace outrider
