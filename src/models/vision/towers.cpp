#include "models/vision/towers.h"

#include <cmath>
#include <numeric>

#include "base/error.h"

namespace outrider {

std::unique_ptr<Tower> declare_tower(const TowerSpec& spec, int text_width, int text_layers, WeightLoader& loader) {
  constexpr std::array kBuilders{gemma3_tower, gemma4_tower, gemma4_unified_tower, idefics3_tower, qwen_tower};
  loader.stop_quantizing();
  TowerParts parts = kBuilders.at(static_cast<std::size_t>(spec.vision.kind))(spec.vision, text_width, loader);
  if (std::ssize(parts.deepstack) >= text_layers)
    fail("{} has no fewer deepstack_visual_indexes than text layers", spec.vision.outer.origin());
  return std::make_unique<Tower>(spec, std::move(parts), loader.precision().dtype);
}

Linear flattened(WeightLoader& loader, const std::string& name, const std::vector<std::int64_t>& shape,
                 int row_dimensions, const std::string& bias) {
  const auto product = [](auto first, auto end) { return std::reduce(first, end, std::int64_t{1}, std::multiplies()); };
  const std::vector matrix{product(shape.begin(), shape.begin() + row_dimensions),
                           product(shape.begin() + row_dimensions, shape.end())};
  // GGUF files have it flat already.
  const HostTensor* stored = loader.find(name);
  WeightSpec::Part part = loader.take_matrix(name, stored != nullptr && stored->shape.size() == 2 ? matrix : shape);
  part.matrix.shape = matrix;
  if (!bias.empty()) part.bias = loader.take(bias, {matrix.front()});
  const Linear linear = loader.linear(WeightSpec{.parts = {std::move(part)}});
  return bias.empty() ? linear : loader.as_module(bias.substr(0, bias.rfind('.')), linear);
}

PagedAttention plain_tower_attention(const Settings& tower, std::string_view heads_key) {
  const int heads = tower.size(heads_key);
  if (tower.size("hidden_size") % heads != 0)
    fail("the vision tower's hidden_size in {} is not a multiple of {}", tower.origin(), heads_key);
  const int head_dim = tower.size("hidden_size") / heads;
  return {.state = {.heads = {heads, heads, head_dim}}, .scale = 1 / std::sqrt(static_cast<float>(head_dim))};
}

std::vector<float> axial_frequencies(const Settings& tower, int head_dim, double default_theta) {
  if (head_dim % 4 != 0) fail("the vision tower's heads in {} must have a multiple of 4 features", tower.origin());
  const double theta = tower.child("rope_parameters").value_or(tower).positive("rope_theta", default_theta);
  std::vector<float> frequencies(head_dim / 4);
  for (int pair = 0; pair < head_dim / 4; ++pair)
    frequencies[pair] = static_cast<float>(std::pow(theta, -4.0 * pair / head_dim));
  return frequencies;
}

}  // namespace outrider
