#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>

// The runtime runs one thread at a time, and sets these as it switches.
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
inline constexpr int warpSize = 32;

// What device code calls in the runtime.
namespace emulator {

// As a default argument, this is the place of the call.
struct Site {
  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
  bool operator==(const Site&) const = default;

  const char* file;
  int line;
};

enum class Shuffle { kIndex, kUp, kDown, kXor };

// Returns the number of threads whose predicate holds.
int synchronize_block(bool predicate, Site site);
void synchronize_warp(unsigned mask, Site site);
std::uint64_t shuffle(Shuffle kind, unsigned mask, std::uint64_t value, int operand, int width, Site site);
unsigned ballot(unsigned mask, bool predicate, Site site);
[[noreturn]] void trap(Site site);

void* dynamic_shared_memory();
void start_copy(void* to, const void* from, std::size_t bytes, std::size_t zeros, Site site);
void commit_copies();
void finish_copies(std::size_t pending_groups);

enum class Operand { kA, kB, kAccumulator };
enum class Element { kHalf, kBfloat16, kFloat, kFloat8 };

struct FragmentType {
  Operand operand;
  Element element;
  int m, n;      // k is always 16.
  int per_lane;  // With fp16, lanes hold some elements twice.
};

void load_fragment(const FragmentType& type, void* fragment, const void* matrix, unsigned stride, bool is_row_major,
                   Site site);
void store_fragment(const FragmentType& type, const void* fragment, void* matrix, unsigned stride, bool is_row_major,
                    Site site);
// d = a * b + c, where `type` is that of `a`.
void multiply_fragments(const FragmentType& type, float* d, const void* a, const void* b, const float* c, Site site);

// mma.sync and ldmatrix, with the arguments that src/device/cuda/instructions.h describes.
void multiply_tiles(Element element, float* sums, const unsigned* a, unsigned b0, unsigned b1, Site site);
void load_matrices(unsigned* words, const void* line, bool is_transposed, Site site);

// For src/device/cuda/warpgroup.h.
bool has_wgmma();
unsigned shared_address(const void* pointer);
void publish_to_wgmma();
void multiply_in_warpgroup(int tiles, float (*sums)[4], const unsigned (*a)[4], std::uint64_t b0, std::uint64_t b1,
                           Site site);

}  // namespace emulator
