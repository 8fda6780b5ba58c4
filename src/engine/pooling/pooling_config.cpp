#include "engine/pooling/pooling_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "engine/pooling/sentence_transformers.h"
#include "models/families.h"

namespace outrider {
namespace {

using Function = PoolingConfig::Function;
using Type = PoolingConfig::Type;

constexpr std::string_view kClassifier = "ForSequenceClassification";
constexpr int kMostLabels = 1 << 20;

Settings naming(std::string_view architecture) { return {Json{{"architectures", Json::array({architecture})}}, ""}; }

void read_labels(const Settings& config, PoolingConfig& pooling) {
  const Settings names = config.child("id2label").value_or(Settings());
  const auto named = static_cast<int>(names.keys().size());
  pooling.pooler.labels = named > 0 ? named : config.size("num_labels", 2);
  if (pooling.pooler.labels > kMostLabels)
    fail("{} has over {} labels; restore the file", config.origin(), kMostLabels);
  for (int label = 0; label < named; ++label)
    pooling.info.labels.push_back(names.text(std::to_string(label)).value_or(""));
}

// vLLM's keys, for a generating model that answers yes or no.
void read_label_tokens(const Settings& config, PoolingConfig& pooling) {
  pooling.token_pieces = config.texts("classifier_from_token");
  const std::string method =
      config.text("method").value_or(config.is_set("is_original_qwen3_reranker") ? "from_2_way_softmax" : "");
  pooling.subtracts = method == "from_2_way_softmax";
  if (pooling.subtracts ? pooling.token_pieces.size() != 2 : method != "no_post_processing") {
    fail("classifier_from_token in {} needs the method from_2_way_softmax and two tokens, or no_post_processing",
         config.origin());
  }
  pooling.info.labels = pooling.subtracts ? std::vector{pooling.token_pieces.back()} : pooling.token_pieces;
  pooling.info.joins_pairs = !config.is_set("use_sep_token");
}

// In vLLM's order. `named` is sentence-transformers' own choice.
Function choose_activation(const Settings& config, std::optional<std::string> named, int labels) {
  const std::string problem = config.text("problem_type").value_or("");
  if (!named && problem == "regression") return Function::kIdentity;
  if (!named && problem == "multi_label_classification") return Function::kSigmoid;
  if (!named) named = config.child("sentence_transformers").value_or(Settings()).text("activation_fn");
  if (!named) named = config.text("sbert_ce_default_activation_function");
  if (!named) return labels == 1 ? Function::kSigmoid : Function::kSoftmax;
  if (named->ends_with(".Identity")) return Function::kIdentity;
  if (named->ends_with(".Sigmoid")) return Function::kSigmoid;
  if (named->ends_with(".Softmax")) return Function::kSoftmax;
  fail("{} has the activation {}; only Identity, Sigmoid and Softmax are supported", config.origin(), *named);
}

void apply_options(const PoolingOptions& options, PoolingConfig& pooling) {
  if (const std::string& type = options.pooling_type; !type.empty())
    pooling.type = type == "cls" ? Type::kFirst : type == "mean" ? Type::kMean : Type::kLast;
  pooling.uses_activation = options.use_activation.value_or(pooling.uses_activation);
  if (!options.dimensions) return;
  if (pooling.info.task != PoolingTask::kEmbed || *options.dimensions > pooling.info.width)
    fail("the dimensions of --pooler-config need a model whose embeddings have at least that many");
  pooling.dimensions = options.dimensions;
}

}  // namespace

Settings family_of_headless(const Settings& config) {
  if (family_of(config) != nullptr) return {};
  for (const std::string& name : config.texts("architectures")) {
    for (const std::string_view ending : {kClassifier, {"Model"}, {"ForMaskedLM"}, {"ForPreTraining"}}) {
      if (!name.ends_with(ending)) continue;
      for (const char* own : {"ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "Model"}) {
        Settings patch = naming(name.substr(0, name.size() - ending.size()) + own);
        if (family_of(config.patched(patch)) != nullptr) return patch;
      }
    }
  }
  return {};
}

std::optional<PoolingConfig> read_pooling_config(const std::filesystem::path& folder, const Settings& config,
                                                 const std::vector<std::string>& classes,
                                                 const PoolingOptions& options) {
  const Family& family = find_family(config);
  const bool is_classifier = std::ranges::any_of(classes, [](const auto& name) { return name.ends_with(kClassifier); });
  const bool can_generate = !family.is_encoder() && !is_classifier;
  if (options.runner == "generate" || options.task == "generate") {
    if (!can_generate)
      fail("{} describes a model that cannot generate; leave out --runner and --task", config.origin());
    return {};
  }
  const bool must_embed = options.convert == "embed" || options.task.starts_with("embed");
  const bool must_classify = options.convert == "classify" || options.task == "classify";
  const bool is_bare = !classes.empty() && std::ranges::all_of(classes, [](const std::string& name) {
    return name.ends_with("Model") && !name.ends_with("LMHeadModel");
  });
  if (can_generate && !is_bare && !has_modules(folder) && options.runner == "auto" && options.task == "auto" &&
      !must_embed && !must_classify)
    return {};

  PoolingConfig pooling{.type = family.is_encoder() ? Type::kFirst : Type::kLast,
                        .allowed_dimensions = config.integers("matryoshka_dimensions"),
                        .is_encoder = family.is_encoder()};
  const Modules modules = read_modules(folder, pooling);
  if (must_embed) {
    pooling.pooler.tokens.clear();
    pooling.subtracts = false;
  }
  if (config.has("classifier_from_token") && !must_embed) {
    pooling.pooler = {};
    read_label_tokens(config, pooling);
  } else if (!modules.has_pooling && pooling.pooler.tokens.empty() && (is_classifier || must_classify) && !must_embed) {
    read_labels(config, pooling);
    if (family.is_encoder() && config.text("classifier_pooling") == "mean") pooling.type = Type::kMean;
  } else if (!modules.has_pooling && pooling.pooler.tokens.empty() && options.pooling_type.empty()) {
    log::warning(
        "The model has no modules.json to say how it pools, so its {} token does; --pooler-config changes that",
        family.is_encoder() ? "first" : "last");
  }

  const PoolerSpec& pooler = pooling.pooler;
  const auto tokens = static_cast<int>(pooler.tokens.size() + pooling.token_pieces.size());
  const int labels = pooling.subtracts ? 1 : tokens + pooler.labels;
  pooling.info.width = !pooler.dense.empty() ? pooler.dense.back().outputs : labels;
  if (labels > 0 || (modules.is_cross_encoder && !pooler.dense.empty())) {
    pooling.info.task = PoolingTask::kClassify;
    pooling.activation = choose_activation(config, modules.activation, pooling.info.width);
    pooling.uses_activation = true;
  } else if (pooling.info.width == 0) {
    pooling.info.width = config.size(config.has("hidden_size") ? "hidden_size" : "n_embd");
  }
  apply_options(options, pooling);
  return pooling;
}

void find_pooler_tokens(const Tokenizer& tokenizer, PoolingConfig& config) {
  for (const std::string& piece : config.token_pieces) {
    const std::optional<TokenId> token = tokenizer.find(piece);
    if (!token) fail("the tokenizer has no token \"{}\", which classifier_from_token names", piece);
    config.pooler.tokens.push_back(*token);
  }
}

EngineOptions options_for_pooling(EngineOptions options, const PoolingConfig& config) {
  if (!options.speculation.model.empty()) fail("this model generates nothing, so it takes no draft; leave that out");
  options.speculation = {.method = "none"};
  if (config.is_encoder) options.enable_chunked_prefill = options.enable_prefix_caching = false;
  return options;
}

}  // namespace outrider
