#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/weights/weight_loader.h"

namespace outrider {

// An adapter's tensors for one of the model's modules. With `rows` for its outputs, or for a table its tokens:
struct ModuleTensors {
  const ModuleInfo* module = nullptr;
  std::string path;  // The adapter's own name for it.
  int rows = 0;
  int rank = 0;
  float scale = 0;
  std::optional<HostTensor> down;       // [rank, inputs], or for a table [rank, tokens].
  std::optional<HostTensor> up;         // [rows, rank], or for a table [inputs, rank].
  std::optional<HostTensor> up_bias;    // [rows]
  std::optional<HostTensor> magnitude;  // DoRA's: [rows], or for a table [inputs].
  std::optional<HostTensor> weight;     // These two replace the module's own.
  std::optional<HostTensor> bias;
  std::optional<HostTensor> added_rows;  // After the model's vocabulary.
  std::optional<HostTensor> trained_rows;
  std::vector<int> trained_tokens;
};

// The same for parameters that hold a matrix of every expert. `fused_shapes` has their shapes.
struct FusedExperts {
  std::string path;
  ModuleTensors gate_up;
  ModuleTensors down;
  // Whether lora_A has the outputs and lora_B the inputs, as older versions of PEFT saved them.
  bool is_swapped = false;
};

struct AdapterLimits {
  std::optional<int> rank;
  std::optional<int> added_tokens;
  std::vector<std::string> target_modules;  // Low-rank terms of other modules are left out. Empty keeps all.
};

// An adapter folder, matched against a model. Only headers have been read.
struct AdapterFiles {
  std::map<std::string, ModuleTensors> modules;  // By the model's names for them.
  // Every mixture whose experts it changes, there or here.
  std::map<const MixtureInfo*, FusedExperts> mixtures;
  std::optional<int> vocab_size;  // If it touches the embedding or the head.
  std::int64_t bytes = 0;
};

// Changes with the sizes and modification times of the adapter's files.
std::size_t adapter_version(const std::filesystem::path& folder);

// Throws Error unless every tensor has a module, and the shape that the module needs. `name` is for messages.
AdapterFiles open_adapter_files(const std::filesystem::path& folder, const std::string& name, const WeightLoader& model,
                                const AdapterLimits& limits);

}  // namespace outrider
