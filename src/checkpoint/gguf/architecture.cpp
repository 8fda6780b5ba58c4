#include "checkpoint/gguf/architecture.h"

#include "base/error.h"

namespace outrider::gguf {

// Each is defined in architectures/.
extern const Architecture kDeepseek2;
extern const Architecture kDeepseek32;
extern const Architecture kDeepseek4;
extern const Architecture kGemma2;
extern const Architecture kGemma3;
extern const Architecture kGemma4;
extern const Architecture kGemma4Moe;
extern const Architecture kGlm4;
extern const Architecture kGlm4Moe;
extern const Architecture kGlmDsa;
extern const Architecture kGpt2;
extern const Architecture kGptNeox;
extern const Architecture kGptOss;
extern const Architecture kGranite;
extern const Architecture kGraniteMoe;
extern const Architecture kGraniteHybrid;
extern const Architecture kGraniteHybridMoe;
extern const Architecture kLfm2;
extern const Architecture kLfm2Moe;
extern const Architecture kLfm3;
extern const Architecture kLlama;
extern const Architecture kMixtral;
extern const Architecture kMiniMaxM2;
extern const Architecture kMistral3;
extern const Architecture kNemotronH;
extern const Architecture kNemotronHMoe;
extern const Architecture kOlmo2;
extern const Architecture kPhi3;
extern const Architecture kQwen2;
extern const Architecture kQwen3;
extern const Architecture kQwen3Moe;
extern const Architecture kQwen3Vl;
extern const Architecture kQwen3VlMoe;
extern const Architecture kQwen3Next;
extern const Architecture kQwen35;
extern const Architecture kQwen35Moe;
extern const Architecture kQwen4Exp;
extern const Architecture kSmolLm3;

namespace {

// clang-format off
constexpr const Architecture* kArchitectures[] = {
    &kDeepseek2,
    &kDeepseek32,
    &kDeepseek4,
    &kGemma2,
    &kGemma3,
    &kGemma4,
    &kGemma4Moe,
    &kGlm4,
    &kGlm4Moe,
    &kGlmDsa,
    &kGpt2,
    &kGptNeox,
    &kGptOss,
    &kGranite,
    &kGraniteMoe,
    &kGraniteHybrid,
    &kGraniteHybridMoe,
    &kLfm2,
    &kLfm2Moe,
    &kLfm3,
    &kLlama,
    &kMixtral,
    &kMiniMaxM2,
    &kMistral3,
    &kNemotronH,
    &kNemotronHMoe,
    &kOlmo2,
    &kPhi3,
    &kQwen2,
    &kQwen3,
    &kQwen3Moe,
    &kQwen3Vl,
    &kQwen3VlMoe,
    &kQwen3Next,
    &kQwen35,
    &kQwen35Moe,
    &kQwen4Exp,
    &kSmolLm3,
};
// clang-format on

}  // namespace

Settings Architecture::listed(std::string_view Architecture::* member) const {
  const Settings own = Settings::parse(this->*member, "");
  return base != nullptr ? base->listed(member).patched(own) : own;
}

const Architecture& find_architecture(const Header& header) {
  const Settings& metadata = header.metadata;
  if (const std::string kind = metadata.text("general.type").value_or("model"); kind != "model")
    fail("{} is a GGUF file of the kind \"{}\"; name a whole model", metadata.origin(), kind);
  if (metadata.has("prism.hadamard.version"))
    fail("{} has weights under a Hadamard transform, which is not supported; choose another release",
         metadata.origin());
  const std::string name = metadata.text("general.architecture").value_or("");
  const bool has_experts = metadata.integer(name + ".expert_count").value_or(0) > 0;
  std::string supported;
  for (const Architecture* known : kArchitectures) {
    if (known->name == name && known->has_experts == has_experts) return *known;
    if (!supported.ends_with(known->name)) supported += (supported.empty() ? "" : ", ") + std::string(known->name);
  }
  fail("the GGUF architecture \"{}\"{} of {} is not supported; choose a safetensors release, or one of {}", name,
       has_experts ? " with experts" : "", metadata.origin(), supported);
}

}  // namespace outrider::gguf
