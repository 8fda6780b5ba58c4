#pragma once

#include <filesystem>

// Where the parts of this installation are.
namespace outrider {

// The folder of the program, the shared library or the Python module: whichever holds this code.
std::filesystem::path own_folder();

// The `outrider` program. Throws Error if a library was installed without it.
std::filesystem::path own_program();
// Called by that program, which may have any name, and whose file may be replaced while it runs.
void set_own_program(std::filesystem::path path);

}  // namespace outrider
