#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "bench/flags.h"
#include "outrider/tokenizer.h"

namespace outrider::bench {

struct Prompt {
  std::vector<TokenId> tokens;
  int output_length = 0;
};

// The prompts that vLLM's dataset flags describe.
class Workload {
 public:
  explicit Workload(Flags& flags);

  std::vector<Prompt> prompts(const Tokenizer& tokenizer, std::mt19937& random) const;

 private:
  std::vector<Prompt> from_sharegpt(const Tokenizer& tokenizer, std::mt19937& random) const;

  std::string dataset_;
  std::string path_;
  int count_;
  int input_length_;
  int output_length_;
  int prefix_length_;
  double range_ratio_;
};

// Ordinary tokens only.
std::vector<TokenId> random_tokens(const Tokenizer& tokenizer, int count, std::mt19937& random);

}  // namespace outrider::bench
