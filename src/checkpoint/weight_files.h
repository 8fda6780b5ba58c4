#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/coded_matrix.h"
#include "base/host_tensor.h"
#include "checkpoint/model_source.h"

namespace outrider {

// A quantized matrix is a view of the values that its codes stand for.
struct CheckpointTensor : HostTensor {
  CheckpointTensor(HostTensor plain = {}) : HostTensor(std::move(plain)) {}  // NOLINT(google-explicit-constructor)
  CheckpointTensor(std::string full_name, CodedMatrix matrix)
      : HostTensor(matrix.dequantized(std::move(full_name))), codes(std::move(matrix)) {}

  std::optional<CodedMatrix> codes;
  bool is_spare = false;  // A model need not take it.
};

using TensorMap = std::map<std::string, CheckpointTensor, std::less<>>;

// The tensors of a checkpoint folder, from safetensors or torch.save files, single or sharded, or of a GGUF file. Only
// headers are read here, and they are checked against the files' sizes. Each tensor keeps its file open.
TensorMap open_weights(const std::filesystem::path& folder, WeightFormat format, WeightRole role = WeightRole::kModel);

// The same for one file, such as an adapter's new_embeddings.safetensors. Any other extension means torch.save.
TensorMap open_weight_file(const std::filesystem::path& path);

}  // namespace outrider
