// In place of src/base/host.cpp, which needs hwloc.
#include "base/host_files.h"

outrider::HostMemory outrider::host_memory() { return read_memory("/", std::nullopt); }
