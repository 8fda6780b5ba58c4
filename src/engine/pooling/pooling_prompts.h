#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/engine.h"

namespace outrider {

// How texts become the prompts of a model that pools.
struct PoolingText {
  std::optional<int> truncation;  // The most tokens of a prompt, where -1 is the context. Without it none is cut.
  bool keeps_end = false;
  bool add_special_tokens = true;
  std::optional<std::string> prompt_name;
  // For pairs. Zero is no limit.
  int most_query_tokens = 0;
  int most_document_tokens = 0;
  const Json* template_kwargs = nullptr;
  std::optional<std::string> template_source;
};

// Throws InvalidRequest for a name that is no task.
PoolingTask read_pooling_task(std::string_view name);

// Makes the requests of one call, for the server and for Python. Cutting a text keeps its special tokens, as
// Transformers does. Every method throws InvalidRequest, also for a prompt that is too long.
class PoolingPrompts {
 public:
  using Encode = std::function<std::vector<TokenId>(std::string_view text)>;  // Without special tokens.

  // `shared` has all but the prompt.
  PoolingPrompts(const Engine& engine, Request shared, PoolingText text, Encode encode = {});

  Request of_text(std::string_view text);
  Request of_tokens(std::vector<TokenId> tokens);
  Request of_pair(const std::string& query, const std::string& document);

 private:
  std::vector<TokenId> cut(std::vector<TokenId> tokens, int most) const;
  const std::vector<TokenId>& tokens_of_query(const std::string& query);
  std::vector<TokenId> tokens_of_document(const std::string& document) const;
  std::vector<TokenId> framed(std::vector<TokenId> tokens) const;
  std::vector<TokenId> rendered(const std::string& query, const std::string& document) const;
  std::vector<TokenId> rendered_to_fit(const std::string& query, const std::string& document);
  Request finish(std::vector<TokenId> prompt) const;

  const EngineInfo& info_;
  const Tokenizer& tokenizer_;
  const ChatTemplate& chat_template_;
  Request shared_;
  PoolingText text_;
  Encode encode_;
  int limit_;  // To which prompts are cut.
  std::string prompt_;
  TextFrame frame_;
  bool has_template_;
  // The latest query, since many documents share one.
  std::optional<std::string> query_;
  std::vector<TokenId> query_tokens_;
};

// What a model is asked, in order to score pairs. One that embeds gives the cosine of the two texts.
PoolingTask scoring_task(const EngineInfo& info);
float cosine(std::span<const float> first, std::span<const float> second);

}  // namespace outrider
