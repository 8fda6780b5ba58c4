#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/settings.h"
#include "device/buffer_plan.h"
#include "models/weights/weight_loader.h"

namespace outrider {

// What takes the place of the head in a model that embeds or classifies.
struct PoolerSpec {
  // One of sentence-transformers' modules.
  struct Dense {
    std::string folder;
    int outputs = 0;
    bool has_bias = true;
    bool has_tanh = true;
  };

  int labels = 0;               // Of the checkpoint's classifier. Zero is none.
  std::vector<TokenId> tokens;  // Whose logits stand for a classifier's.
  std::vector<Dense> dense;
};

// The layers that a pooled state goes through. They are small, so every rank has them whole, in float32.
class Pooler {
 public:
  struct Layer {
    Linear linear;
    Activation activation = Activation::kNone;
    std::optional<Norm> input_norm;
  };

  Pooler(Device& device, int inputs, std::vector<Layer> layers);

  int outputs() const { return layers_.empty() ? inputs_ : layers_.back().linear.outputs(); }
  void plan_buffers(BufferPlan& plan, int rows);
  // The result lasts until the next call.
  Rows forward(Rows pooled, std::span<const AdaptedRows> adapted);

 private:
  int inputs_;
  std::vector<Layer> layers_;
  std::vector<Scratch> results_;
};

using BuildClassifier = std::vector<Pooler::Layer>(const Settings& config, WeightLoader& loader, int labels);

// `build_classifier` is null for a decoder, whose classifier is the matrix `score`.
Pooler declare_pooler(const PoolerSpec& spec, BuildClassifier* build_classifier, const Settings& config,
                      const Linear& embedding, WeightLoader& loader);

// Adds the Dense modules' tensors, each under its folder's name.
void add_dense_tensors(const PoolerSpec& spec, const std::filesystem::path& folder, TensorMap& tensors);

}  // namespace outrider
