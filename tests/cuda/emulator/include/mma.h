#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

// Tensor cores, for fp16 or bf16 operands and float sums.
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <typename Use, int m, int n, int k, typename T, typename Layout = void>
struct fragment {
 private:
  static constexpr bool kIsA = std::is_same_v<Use, matrix_a>;
  static constexpr bool kIsSum = std::is_same_v<Use, accumulator>;
  static constexpr bool kIsHalf = std::is_same_v<T, __half>;
  static_assert(k == 16 && m * n == 256 && m >= 8 && n >= 8, "The shapes are 16x16x16, 32x8x16 and 8x32x16");
  static_assert(kIsSum ? std::is_same_v<T, float> : kIsHalf || std::is_same_v<T, __nv_bfloat16>);
  static_assert(kIsSum == std::is_void_v<Layout>, "Operands have a layout, and accumulators have none");

 public:
  using element_type = T;
  static constexpr int num_elements = kIsSum ? 8 : kIsHalf ? 16 : (kIsA ? m : n) / 2;
  static constexpr emulator::FragmentType kType{kIsSum ? emulator::Operand::kAccumulator
                                                : kIsA ? emulator::Operand::kA
                                                       : emulator::Operand::kB,
                                                kIsSum    ? emulator::Element::kFloat
                                                : kIsHalf ? emulator::Element::kHalf
                                                          : emulator::Element::kBfloat16,
                                                m, n, num_elements};

  T x[num_elements];
};

template <typename Use, int m, int n, int k, typename T, typename Layout>
void fill_fragment(fragment<Use, m, n, k, T, Layout>& to, const std::type_identity_t<T>& value) {
  for (T& element : to.x) element = value;
}

template <typename Use, int m, int n, int k, typename T, typename Layout>
  requires(!std::is_void_v<Layout>)
void load_matrix_sync(fragment<Use, m, n, k, T, Layout>& to, const T* matrix, unsigned stride, EMULATOR_SITE) {
  emulator::load_fragment(to.kType, to.x, matrix, stride, std::is_same_v<Layout, row_major>, site);
}

template <int m, int n, int k>
void load_matrix_sync(fragment<accumulator, m, n, k, float>& to, const float* matrix, unsigned stride, layout_t layout,
                      EMULATOR_SITE) {
  emulator::load_fragment(to.kType, to.x, matrix, stride, layout == mem_row_major, site);
}

template <int m, int n, int k>
void store_matrix_sync(float* matrix, const fragment<accumulator, m, n, k, float>& from, unsigned stride,
                       layout_t layout, EMULATOR_SITE) {
  emulator::store_fragment(from.kType, from.x, matrix, stride, layout == mem_row_major, site);
}

template <int m, int n, int k, typename T, typename LayoutA, typename LayoutB>
void mma_sync(fragment<accumulator, m, n, k, float>& d, const fragment<matrix_a, m, n, k, T, LayoutA>& a,
              const fragment<matrix_b, m, n, k, T, LayoutB>& b, const fragment<accumulator, m, n, k, float>& c,
              EMULATOR_SITE) {
  emulator::multiply_fragments(a.kType, d.x, a.x, b.x, c.x, site);
}

}  // namespace nvcuda::wmma
