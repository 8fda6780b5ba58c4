#pragma once

#include <cuda_runtime.h>

inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes, std::size_t zeros = 0,
                                    EMULATOR_SITE) {
  emulator::start_copy(to, from, bytes, zeros, site);
}

inline void __pipeline_commit() { emulator::commit_copies(); }
inline void __pipeline_wait_prior(std::size_t pending_groups) { emulator::finish_copies(pending_groups); }
