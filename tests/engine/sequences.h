#pragma once

#include <memory>
#include <numeric>

#include "engine/loading/id_tokenizer.h"
#include "engine/scheduling/sequence.h"

namespace outrider {

// A model of 1e9 weights in 16 bits.
inline constexpr PassSize kLargeModel{.body = {2e9, 2e9}, .cache_bytes_per_token = 1e5, .operations_per_pair = 1e5};

// Makes sequences without a model.
class Sequences {
 public:
  // The prompt counts up from `first`.
  std::unique_ptr<Sequence> make(int length, TokenId first, std::int64_t priority = 0) {
    std::vector<TokenId> prompt(length);
    std::iota(prompt.begin(), prompt.end(), first);
    const std::shared_ptr<Submission> request(new Submission{.id = ++last_id_,
                                                             .rules = {{.max_tokens = 100000}, vocabulary_, {}},
                                                             .prompt_size = length,
                                                             .priority = priority});
    return std::make_unique<Sequence>(request, prompt, 0, 0);
  }

  // One group, with `n` samples of each of `prompts` different prompts.
  std::vector<std::unique_ptr<Sequence>> make_call(int prompts, int length, int n, int max_tokens,
                                                   std::int64_t priority = 0) {
    std::vector<std::unique_ptr<Sequence>> sequences;
    const RequestId group = last_id_ + 1;
    for (int i = 0; i < prompts; ++i) {
      const std::vector<TokenId> prompt(length, static_cast<TokenId>(++last_id_));
      const std::shared_ptr<Submission> request(new Submission{.id = last_id_,
                                                               .group = group,
                                                               .rules = {{.max_tokens = max_tokens}, vocabulary_, {}},
                                                               .prompt_size = length,
                                                               .priority = priority});
      for (int sample = 0; sample < n; ++sample)
        sequences.push_back(std::make_unique<Sequence>(request, prompt, sample, 0));
    }
    return sequences;
  }

 private:
  std::unique_ptr<const Tokenizer> tokenizer_ = make_id_tokenizer(10);
  Vocabulary vocabulary_{*tokenizer_, 10, {}};
  RequestId last_id_ = 0;
};

}  // namespace outrider
