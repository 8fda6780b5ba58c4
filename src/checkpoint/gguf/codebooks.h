#pragma once

#include <cstdint>

// The IQ types store runs of weights as indices into these. An entry has a field for each weight of a run, the first
// in its lowest bits, which says which of the type's magnitudes it has.
namespace outrider::gguf {

// Runs of eight.
extern const std::uint16_t kIq1Codebook[2048];
extern const std::uint16_t kIq2XxsCodebook[256];
extern const std::uint16_t kIq2XsCodebook[512];
extern const std::uint16_t kIq2SCodebook[1024];
// Runs of four.
extern const std::uint16_t kIq3XxsCodebook[256];
extern const std::uint16_t kIq3SCodebook[512];

}  // namespace outrider::gguf
