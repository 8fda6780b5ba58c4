#pragma once

#include <filesystem>

#include "outrider/options.h"

namespace outrider::quantization {

struct Job {
  EngineOptions model;
  std::filesystem::path folder;  // New, or empty.
  int calibration_tokens = 0;
  int bits = 4;
  int sensitive_bits = 0;  // For the matrices that lose most at four.
};

// Writes a calibrated 4-bit copy of a model. Throws Error with the cause and the remedy.
void quantize(const Job& job);

}  // namespace outrider::quantization
