#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/gguf/header.h"

// What GGUF's architectures and tensors are to Transformers.
namespace outrider::gguf {

// Returns Transformers' model_type, or throws Error naming the architecture. `header` is of a model's first part.
std::string_view check_architecture(const Header& header);

// A tensor that holds several of Transformers' modules, as one entry for each: a stack of experts, or projections that
// the converter was asked to fuse. Any other gives itself. `key_rows` is the height of the keys' projection.
std::vector<TensorEntry> take_apart(const TensorEntry& tensor, std::string_view model_type, std::int64_t key_rows);

// blk.7.attn_q.weight becomes model.layers.7.self_attn.q_proj.weight. An unknown name stays as it is.
std::string transformers_name(const std::string& name, std::string_view model_type);

}  // namespace outrider::gguf
