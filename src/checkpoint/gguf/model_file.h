#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "base/settings.h"
#include "checkpoint/gguf/architecture.h"
#include "checkpoint/input_file.h"

namespace outrider::gguf {

// The values of expert_gating_func.
enum class Gating : std::uint8_t { kSoftmax = 1, kSigmoid = 2, kSqrtSoftplus = 4 };

// A stack of matrices becomes one tall one.
CheckpointTensor open_entry(const std::shared_ptr<const InputFile>& file, const TensorEntry& entry,
                            const std::string& name);

// A GGUF model, in one file or split, seen as the Transformers checkpoint that it was converted from.
class ModelFile {
 public:
  // Reads the headers alone. Throws Error naming an architecture or a type that is not supported.
  explicit ModelFile(const std::filesystem::path& first_part);

  // What config.json would say. Some RoPE scalings are in tensors, so files that are only headers give neutral ones.
  Settings config() const;
  TensorMap tensors() const;

  // For architectures. The keys are theirs alone, without their name in front.
  const Settings& keys() const { return keys_; }
  bool has_tensor(std::string_view name) const { return tensors_.contains(name); }
  bool any_layer_has(std::string_view tensor) const;
  // Without those of multi-token prediction, whose tensors are left out.
  int layers() const;
  // Of a key that has one size, or one for each layer.
  int size_at(std::string_view key, int layer) const;
  int head_dim() const;
  double rope_base() const;
  // The part of a head that RoPE turns.
  double rotary_share() const;
  // Plain in the sliding layers, and proportional in the full ones.
  Json rope_by_layer_type() const;
  // From attention.sliding_window_pattern.
  Json sliding_layer_types() const;
  // For each layer, the type that goes with the first of these tensors that it has.
  Json layer_types(std::initializer_list<std::pair<std::string_view, std::string_view>> by_tensor,
                   std::string_view otherwise) const;
  // Empty if the tensor is absent, and all ones if its file is only a header.
  std::vector<float> factors(const std::string& name) const;
  void require_gating(Gating gating) const;
  [[noreturn]] void refuse(std::string_view key) const;

 private:
  struct Located {
    std::shared_ptr<const InputFile> file;
    TensorEntry entry;
  };

  int first_size(std::string_view key, std::optional<int> fallback) const;
  int key_heads() const;
  void check_keys(const Settings& listed) const;
  Json describe_rope() const;
  Json describe_quantization() const;

  Settings metadata_;
  Settings keys_;
  const Architecture* architecture_ = nullptr;
  std::map<std::string, Located, std::less<>> tensors_;
};

}  // namespace outrider::gguf
