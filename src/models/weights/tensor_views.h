#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "device/weight_spec.h"

// Parts of a tensor, which read from it on demand.
namespace outrider {

// `count` numbers from `first` on.
std::vector<int> consecutive(int first, int count);
// Several of those, one after another.
std::vector<int> joined(std::initializer_list<std::pair<int, int>> runs);
// Of rows that lie in groups, each with parts of these widths: every group's first part, then every second, and so on.
std::vector<int> ungrouped(int groups, std::initializer_list<int> widths);

// These entries of the first dimension, in this order.
HostTensor select_rows(const HostTensor& tensor, std::vector<int> rows);
// These outputs, with their biases and any codes.
WeightSpec::Part select_outputs(const WeightSpec::Part& part, const std::vector<int>& rows);

// Cuts a matrix into `blocks` equal bands of rows, and transposes each of them.
HostTensor transposed_blocks(const HostTensor& matrix, int blocks);

// Every second value along the last dimension, which is even, from `first`.
HostTensor every_second(const HostTensor& tensor, int first);

}  // namespace outrider
