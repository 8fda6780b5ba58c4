#pragma once

#include <string>
#include <vector>

#include "checkpoint/gguf/architecture.h"

namespace outrider::gguf {

// What an architecture's tensors are to Transformers.
class ModuleNames {
 public:
  explicit ModuleNames(const Architecture& architecture);

  // A tensor that holds several of Transformers' modules, as one entry for each: a stack of experts, or projections
  // that the converter was asked to fuse. Any other gives itself. `key_rows` is the height of the keys' projection.
  std::vector<TensorEntry> take_apart(const TensorEntry& tensor, std::int64_t key_rows) const;
  // blk.7.attn_q.weight becomes model.layers.7.self_attn.q_proj.weight. An unknown name stays as it is.
  std::string translate(const std::string& name) const;

 private:
  Settings names_;
};

}  // namespace outrider::gguf
