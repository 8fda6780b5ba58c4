#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "base/host_tensor.h"
#include "checkpoint/model_source.h"

namespace outrider {

using TensorMap = std::map<std::string, HostTensor, std::less<>>;

// The tensors of a checkpoint folder, from safetensors or torch.save files, single or sharded. Only headers are read
// here, and they are checked against the files' sizes. Each tensor keeps its file open.
TensorMap open_weights(const std::filesystem::path& folder, WeightFormat format, WeightRole role = WeightRole::kModel);

// The same for one file, such as an adapter's new_embeddings.safetensors. Any other extension means torch.save.
TensorMap open_weight_file(const std::filesystem::path& path);

}  // namespace outrider
