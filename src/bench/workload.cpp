#include "bench/workload.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace outrider::bench {

Workload::Workload(Flags& flags)
    : dataset_(flags.text({"dataset-name"}, "", "random, or with a path sharegpt")),
      path_(flags.text({"dataset-path", "dataset"}, "", "The ShareGPT JSON file")),
      count_(flags.count({"num-prompts"}, 1000, 1, "Requests")),
      input_length_(flags.count({"random-input-len", "input-len"}, 1024, 1, "Tokens in a random prompt")),
      output_length_(flags.count({"output-len", "random-output-len", "sharegpt-output-len"}, 0, 0,
                                 "Tokens in a reply; 0 is the dataset's own, or 128")),
      prefix_length_(
          flags.count({"random-prefix-len", "prefix-len"}, 0, 0, "Further tokens that all prompts begin with")),
      range_ratio_(flags.number({"random-range-ratio"}, 0, 0, "Lengths vary by this share either way")) {
  if (dataset_.empty()) dataset_ = path_.empty() ? "random" : "sharegpt";
  if (dataset_ != "random" && dataset_ != "sharegpt")
    fail("--dataset-name must be random or sharegpt, not '{}'", dataset_);
  if (dataset_ == "sharegpt" && path_.empty()) fail("--dataset-name sharegpt needs --dataset-path");
  if (range_ratio_ >= 1) fail("--random-range-ratio must be below 1");
}

std::vector<Prompt> Workload::prompts(const Tokenizer& tokenizer, std::mt19937& random) const {
  if (dataset_ == "sharegpt") return from_sharegpt(tokenizer, random);
  const auto around = [&](int length) {
    const auto spread = static_cast<int>(length * range_ratio_);
    return std::uniform_int_distribution(length - spread, length + spread)(random);
  };
  std::vector<Prompt> prompts(count_, {random_tokens(tokenizer, prefix_length_, random)});
  for (Prompt& prompt : prompts) {
    std::ranges::copy(random_tokens(tokenizer, around(input_length_), random), std::back_inserter(prompt.tokens));
    prompt.output_length = around(output_length_ > 0 ? output_length_ : 128);
  }
  return prompts;
}

// A conversation's first turn, with the length of its second. The bounds are vLLM's, so that figures compare.
std::vector<Prompt> Workload::from_sharegpt(const Tokenizer& tokenizer, std::mt19937& random) const {
  const Json conversations = read_json_file(path_);
  std::vector<const Json*> order;
  for (const Json& conversation : conversations) order.push_back(&conversation);
  std::ranges::shuffle(order, random);
  std::vector<Prompt> prompts;
  for (const Json* conversation : order) {
    const auto turn = [&](const char* pointer) {
      const Json::json_pointer place(pointer);
      return tokenizer.encode(conversation->contains(place) && conversation->at(place).is_string()
                                  ? conversation->at(place).get<std::string>()
                                  : "",
                              false);
    };
    Prompt prompt{turn("/conversations/0/value"), static_cast<int>(turn("/conversations/1/value").size())};
    if (output_length_ > 0) prompt.output_length = output_length_;
    const auto length = static_cast<int>(prompt.tokens.size());
    if (std::min(length, prompt.output_length) < 4 || length > 1024 || length + prompt.output_length > 2048) continue;
    prompts.push_back(std::move(prompt));
    if (std::ssize(prompts) == count_) break;
  }
  if (prompts.empty()) fail("{} holds no usable conversation in the ShareGPT format", path_);
  for (std::size_t i = 0; std::ssize(prompts) < count_; ++i) prompts.push_back(prompts[i]);
  return prompts;
}

std::vector<TokenId> random_tokens(const Tokenizer& tokenizer, int count, std::mt19937& random) {
  std::uniform_int_distribution<TokenId> any(0, tokenizer.vocab_size() - 1);
  std::vector<TokenId> tokens;
  while (std::ssize(tokens) < count) {
    if (const TokenId token = any(random); !tokenizer.is_special(token) && !tokenizer.piece(token).empty())
      tokens.push_back(token);
  }
  return tokens;
}

}  // namespace outrider::bench
