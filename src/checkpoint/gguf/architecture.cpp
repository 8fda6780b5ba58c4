#include "checkpoint/gguf/architecture.h"

#include "base/error.h"

namespace outrider::gguf {

// Each is defined in architectures/.
extern const Architecture kDeepseek2;
extern const Architecture kGemma2;
extern const Architecture kGemma3;
extern const Architecture kGpt2;
extern const Architecture kGptNeox;
extern const Architecture kGptOss;
extern const Architecture kLlama;
extern const Architecture kMixtral;
extern const Architecture kPhi3;
extern const Architecture kQwen2;
extern const Architecture kQwen3;
extern const Architecture kQwen3Moe;

namespace {

// clang-format off
constexpr const Architecture* kArchitectures[] = {
    &kDeepseek2,
    &kGemma2,
    &kGemma3,
    &kGpt2,
    &kGptNeox,
    &kGptOss,
    &kLlama,
    &kMixtral,
    &kPhi3,
    &kQwen2,
    &kQwen3,
    &kQwen3Moe,
};
// clang-format on

}  // namespace

const Architecture& find_architecture(const Header& header) {
  const Settings& metadata = header.metadata;
  if (const std::string kind = metadata.text("general.type").value_or("model"); kind != "model")
    fail("{} is a GGUF file of the kind \"{}\"; name a whole model", metadata.origin(), kind);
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
