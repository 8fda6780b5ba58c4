#include "models/layers/decoder_layer.h"

#include "models/layers/adaptation.h"

namespace outrider {

void DecoderLayer::split_among_ranks(const HeadShape& heads) const {
  if (latent) {
    latent->split(attention_output);
  } else {
    query_key_value.split({Split::Kind::kOutputs, heads});
    attention_output.split({Split::Kind::kInputs, heads});
  }
  const auto split = [](const Mlp& mlp) {
    mlp.up.split({Split::Kind::kOutputs});
    mlp.down.split({Split::Kind::kInputs});
  };
  for (const Mlp& mlp : mlps) split(mlp);
  if (shared_expert) split(*shared_expert);
}

void DecoderLayer::add_to(PassSize& size) const {
  const auto add = [&](const Mlp& mlp) {
    size.body.add(mlp.up);
    size.body.add(mlp.down);
  };
  size.body.add(query_key_value);
  size.body.add(attention_output);
  if (latent) latent->add_to(size.body);
  const int chosen = router ? router->chosen : 1;
  for (const Mlp& mlp : std::span(mlps).first(chosen)) add(mlp);
  if (shared_expert) add(*shared_expert);
  if (!router) return;
  size.body.add(router->scores);
  const auto experts = static_cast<double>(mlps.size());
  const Mlp& any = mlps.front();
  size.other_expert_bytes += (experts - chosen) * static_cast<double>(any.up.bytes() + any.down.bytes());
  size.chosen_share = chosen / experts;
}

void DecoderLayer::mix_experts(Device& device, Rows residual, bool accumulate, Rows output,
                               std::span<const AdaptedRows> adapted, Scratch& scratch) const {
  const Router& routing = router.value();
  const Rows both = scratch.rows(residual.count, residual.width + routing.scores.outputs());
  const Rows input = both.columns(0, residual.width);
  const Rows scores = both.columns(residual.width, routing.scores.outputs());
  mlp_norm.apply(device, residual, input, adapted);
  routing.scores.apply({.input = input, .output = scores, .adapted = adapted});
  std::vector<ExpertsOp::Expert> experts;
  experts.reserve(mlps.size());
  for (const Mlp& mlp : mlps) experts.push_back({&mlp.up.weight(), &mlp.down.weight()});
  device.mix_experts({input, scores, experts, routing.chosen, routing.renormalize, activation, accumulate, output,
                      routing.gating, expert_updates(adapted, mlps.front().up)});
}

}  // namespace outrider
