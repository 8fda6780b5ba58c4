#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/host_tensor.h"

// Matrices made from others a few rows at a time, so that an adapter never holds a whole embedding table in float32.
namespace outrider {

// Throws Error naming the tensor if a value is not finite.
std::vector<float> finite_floats(const HostTensor& tensor);

// Padded with zeros, or cut, to `size` values.
std::vector<float> scaled(const HostTensor& tensor, float factor, std::size_t size);

// `rows` rows: those of each matrix in turn, and then zeros.
HostTensor stacked(std::vector<HostTensor> matrices, std::int64_t rows);

// `matrix` with row `tokens[i]` taken from row i of `rows`.
HostTensor with_rows(HostTensor matrix, std::vector<int> tokens, const HostTensor& rows);

// Calls visit(first row, values) for consecutive bands of rows.
void for_each_band(const HostTensor& matrix, const std::function<void(std::int64_t, std::span<float>)>& visit);

struct RowRange {
  int first;
  int count;
};

// The rows of `changed` that differ from those of `original` by more than the rounding of their types.
std::vector<RowRange> differing_rows(const HostTensor& changed, const HostTensor& original);

}  // namespace outrider
