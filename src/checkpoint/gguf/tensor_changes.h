#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "checkpoint/weight_files.h"

// What architectures undo the converter's changes with. Matrices stay in their file.
namespace outrider::gguf {

// Calls change(tensor) for those whose names have one of the parts.
void for_each_named(TensorMap& tensors, std::initializer_list<std::string_view> parts,
                    const std::function<void(CheckpointTensor&)>& change);

// Gives the place in the file of a row or a column.
using StoredPlace = std::function<std::int64_t(std::int64_t)>;

CheckpointTensor selected_rows(CheckpointTensor tensor, std::int64_t count, const StoredPlace& stored_row);
// These throw Error if the tensor is too short.
CheckpointTensor rows_of(const CheckpointTensor& tensor, std::int64_t first, std::int64_t count);
// The converter stores some pairs of matrices as one, whose `last` rows are the second's. These are endings of names.
void split_rows(TensorMap& tensors, std::string_view stored, std::array<std::string_view, 2> parts, std::int64_t last);
// Throws Error unless the rows are a whole number of `run`.
void reorder_rows(CheckpointTensor& tensor, std::int64_t run, const StoredPlace& stored_row);
void reorder_columns(CheckpointTensor& tensor, const StoredPlace& stored_column);
// The converter interleaves the two halves of each head for the architectures whose RoPE turns neighbours in llama.cpp.
void separate_halves(TensorMap& tensors, int head_dim);
// It adds the one that some norms add to their weights.
void subtract_one(CheckpointTensor& gains);
// It turns a recurrent layer's A_log into A.
void restore_decay(CheckpointTensor& rates);
// It drops the middle dimension.
void restore_convolution(CheckpointTensor& weights);
// An NVFP4 or FP8 matrix's global scale is a tensor beside it.
void apply_global_scales(TensorMap& tensors);

}  // namespace outrider::gguf
