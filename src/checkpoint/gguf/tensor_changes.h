#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "checkpoint/weight_files.h"

// What architectures undo the converter's changes with. All but `change_values` give views.
namespace outrider::gguf {

// Calls change(tensor) for those whose names have one of the parts.
void for_each_named(TensorMap& tensors, std::initializer_list<std::string_view> parts,
                    const std::function<void(CheckpointTensor&)>& change);

// Row i becomes what was row `stored_row(i)`. Throws Error unless the rows are a whole number of `run`.
void reorder_rows(CheckpointTensor& tensor, std::int64_t run, std::function<std::int64_t(std::int64_t)> stored_row);
// The converter interleaves the two halves of each head for the architectures whose RoPE turns neighbours in llama.cpp.
void separate_halves(TensorMap& tensors, int head_dim);
void change_values(CheckpointTensor& tensor, const std::function<float(float)>& change);
// An NVFP4 matrix's global scale is a tensor beside it.
void apply_global_scales(TensorMap& tensors);

}  // namespace outrider::gguf
