#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "checkpoint/weight_files.h"
#include "quantization/gptq.h"

namespace outrider::quantization {

// A checkpoint in compressed-tensors' pack-quantized format. It starts as a copy of another.
class PackedCheckpoint {
 public:
  explicit PackedCheckpoint(const TensorMap& original);

  // `weight` is one of the original's tensors.
  void replace(const HostTensor& weight, const RoundedMatrix& rounded);
  // Writes the weights, and copies the `source` folder's tokenizer and templates. The config comes last, so that an
  // interrupted folder cannot be served.
  void write(const std::filesystem::path& source, const std::filesystem::path& folder) const;

 private:
  Json quantization_config() const;

  std::map<std::string, HostTensor> tensors_;
  std::map<std::pair<int, int>, std::set<std::string>> modules_;  // By bits and size of group.
};

}  // namespace outrider::quantization
