#include "models/families.h"

#include <string>
#include <vector>

#include "base/error.h"

namespace outrider {
namespace {

constexpr Family kFamilies[] = {
    {"LlamaForCausalLM", "llama", build_llama}, {"MistralForCausalLM", "mistral", build_mistral},
    {"Qwen2ForCausalLM", "qwen2", build_qwen2}, {"Qwen3ForCausalLM", "qwen3", build_qwen3},
    {"GPT2LMHeadModel", "gpt2", build_gpt2},
};

}  // namespace

const Family& find_family(const Settings& config) {
  const std::vector<std::string> architectures = config.texts("architectures");
  const std::string model_type = config.text("model_type").value_or("");
  std::string supported;
  for (const Family& family : kFamilies) {
    // The type alone would also let in classifiers and reward models, so it counts only where no class is named.
    if (architectures.empty() && model_type == family.model_type) return family;
    for (const std::string& architecture : architectures) {
      if (architecture == family.architecture) return family;
    }
    supported += (supported.empty() ? "" : ", ") + std::string(family.architecture);
  }
  fail("the architecture \"{}\" in {} is not supported; choose a model of one of these: {}",
       architectures.empty() ? model_type : architectures.front(), config.origin(), supported);
}

Model declare_model(const Settings& config, WeightLoader& loader, int max_model_len) {
  Model model(loader.device(), find_family(config).build(config, loader, max_model_len));
  // Medusa's whole-model checkpoints keep the draft heads beside the model.
  loader.ignore("medusa_head.");
  loader.check_all_taken();
  return model;
}

}  // namespace outrider
