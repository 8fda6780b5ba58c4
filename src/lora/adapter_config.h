#pragma once

#include <string>
#include <vector>

#include "base/settings.h"

namespace outrider {

// PEFT's adapter_config.json. Modules are named as PEFT saw them, such as model.layers.0.self_attn.q_proj.
class AdapterConfig {
 public:
  // Throws Error for anything but a LoRA adapter that works on the stock base model.
  explicit AdapterConfig(Settings settings);

  int rank(const std::string& module) const;
  float scale(const std::string& module) const;
  bool uses_dora() const { return settings_.flag("use_dora").value_or(false); }
  bool has_low_rank_bias() const { return settings_.flag("lora_bias").value_or(false); }
  // False also where patterns or exclusions leave it open.
  bool surely_targets(const std::string& module) const;
  // Such as model.layers.0.mlp.experts.down_proj. Its rank and scale then go by that name.
  bool targets_parameter(const std::string& parameter) const;
  // Whether training had a copy of the module, which a tied head does not follow.
  bool unties(const std::string& module) const;
  // The tokens whose rows a module's `trainable_tokens_delta` holds.
  std::vector<int> trainable_tokens(const std::string& module) const;

 private:
  double patterned(const char* patterns, const std::string& module, double fallback) const;

  Settings settings_;
};

}  // namespace outrider
