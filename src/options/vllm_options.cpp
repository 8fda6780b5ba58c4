#include "options/vllm_options.h"

#include <algorithm>
#include <array>

// Each list holds words of three forms: `switch`, `list...` and `option=`. A refused option's neutral values follow
// its `=`, separated by commas. Aliases follow the name, each after a slash.
namespace outrider {
namespace {

constexpr std::string_view kIgnored =
    // Python, PyTorch and GPU kernels.
    "trust-remote-code code-revision= model-impl= enforce-eager compilation-config/cc= optimization-level= "
    "performance-mode= attention-backend= attention-config= kernel-config= moe-backend= linear-backend= "
    "all2all-backend= ir-op-priority= cudagraph-capture-sizes... cuda-graph-sizes... max-cudagraph-capture-size= "
    "max-seq-len-to-capture= max-context-len-to-capture= enable-flashinfer-autotune disable-cascade-attn "
    "disable-custom-all-reduce enable-cumem-allocator use-fp64-gumbel guided-decoding-backend= "
    // Processes and loading.
    "distributed-executor-backend= worker-use-ray ray-workers-use-nsight max-parallel-loading-workers= "
    "api-server-count= renderer-num-workers= disable-frontend-multiprocessing tokenizer-pool-size= "
    "tokenizer-pool-type= tokenizer-pool-extra-config= model-loader-extra-config= ignore-patterns... "
    "use-tqdm-on-load safetensors-load-strategy= safetensors-prefetch-num-threads= safetensors-prefetch-block-size= "
    "pt-load-map-location= allow-deprecated-quantization fail-on-environ-validation numa-bind "
    // vLLM's scheduler and cache.
    "swap-space= preemption-mode= use-v2-block-manager num-lookahead-slots= num-scheduler-steps= "
    "multi-step-stream-outputs scheduler-delay-factor= scheduler-reserve-full-isl async-scheduling "
    "disable-async-output-proc disable-hybrid-kv-cache-manager prefix-caching-hash-algo= max-num-partial-prefills= "
    "max-long-partial-prefills= watermark= stream-interval= "
    // Drafts change only the speed.
    "speculative-disable-mqa-scorer disable-logprobs-during-spec-decoding "
    "speculative-config.draft_tensor_parallel_size/speculative-draft-tensor-parallel-size/spec-draft-tp= "
    "speculative-config.code_revision= "
    "speculative-config.kv_cache_dtype= speculative-config.attention_backend= speculative-config.moe_backend= "
    "speculative-config.enforce_eager speculative-config.draft_sample_method= speculative-config.disable_logprobs "
    "speculative-config.disable_mqa_scorer speculative-config.disable_padded_drafter_batch "
    "speculative-config.disable_eagle_block_drop speculative-config.use_local_argmax_reduction "
    "speculative-config.num_speculative_tokens_per_batch_size= speculative-config.enable_adaptive_verification "
    "speculative-config.speculative_token_tree= speculative-config.suffix_decoding_corpus_tokens= "
    // Limits of features that must be switched on first.
    "lora-dtype= fully-sharded-loras enable-lora-bias "
    "max-prompt-adapters= max-prompt-adapter-token= limit-mm-per-prompt= mm-processor-kwargs= mm-processor-cache-gb= "
    "skip-mm-profiling language-model-only "
    // Logs and the web framework.
    "disable-log-requests collect-detailed-traces... uvicorn-log-level= disable-uvicorn-access-log "
    "disable-access-log-for-endpoints= log-error-stack aggregate-engine-logging show-hidden-metrics-for-version= "
    "disable-fastapi-docs enable-offline-docs enable-server-load-tracking h11-max-incomplete-event-size= "
    "h11-max-header-count=";

struct LackingFeature {
  std::string_view name;
  std::string_view options;
};

constexpr std::array<LackingFeature, 17> kRefused{{
    {"quantized checkpoints", "quantization-config= quantization-param-path="},
    {"other devices than the CPU", "device=auto,cpu device-ids... override-neuron-config="},
    {"these kinds of LoRA", "lora-target-modules... long-lora-scaling-factors= qlora-adapter-name-or-path="},
    {"prompt adapters and prompt embeddings", "enable-prompt-adapter prompt-adapters... enable-prompt-embeds"},
    {"tensor parallelism", "tensor-parallel-size/tp=1 nnodes=1 node-rank=0 master-addr= master-port= headless"},
    {"pipeline, data, context and expert parallelism",
     "pipeline-parallel-size/pp=1 data-parallel-size/dp=1 data-parallel-size-local=1 data-parallel-rank=0 "
     "data-parallel-address= data-parallel-rpc-port= data-parallel-backend=mp decode-context-parallel-size/dcp=1 "
     "prefill-context-parallel-size/pcp=1 enable-expert-parallel enable-eplb eplb-config= enable-dbo"},
    {"offloading and KV transfer",
     "cpu-offload-gb=0 kv-offloading-size=0 kv-offloading-backend=native kv-transfer-config= kv-events-config="},
    {"sleep mode", "enable-sleep-mode"},
    {"embedding and scoring models", "task=auto,generate runner=auto,generate convert=auto,none pooler-config="},
    {"images and audio", "allowed-local-media-path= allowed-media-domains... enable-mm-embeds media-io-kwargs="},
    {"other formats than Hugging Face's", "tokenizer-mode=auto,hf config-format=auto,hf hf-config-path="},
    {"serving without a tokenizer", "skip-tokenizer-init tokens-only"},
    {"turning off a sliding window", "disable-sliding-window"},
    {"Python plugins",
     "middleware= logits-processors... tool-parser-plugin= reasoning-parser-plugin= io-processor-plugin= "
     "scheduler-cls= worker-cls=auto worker-extension-cls= additional-config= log-config-file="},
    {"watermarks", "watermark-config="},
    {"these kinds of speculation",
     "speculative-config.rejection_sample_method=standard speculative-config.parallel_drafting "
     "speculative-config.use_heterogeneous_vocab"},
    {"gRPC", "grpc grpc-port="},
}};

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
  }
  return parts;
}

Option declare(std::string_view word, Option::Support support, std::string_view help) {
  Option option{.help = help, .syntax = Option::Syntax::kSwitch, .support = support};
  if (const std::size_t equals = word.find('='); equals != std::string_view::npos) {
    option.syntax = Option::Syntax::kValue;
    option.choices = split(word.substr(equals + 1), ',');
    word = word.substr(0, equals);
  } else if (word.ends_with("...")) {
    option.syntax = Option::Syntax::kList;
    word.remove_suffix(3);
  }
  const std::vector<std::string_view> names = split(word, '/');
  option.name = names.front();
  option.aliases.assign(names.begin() + 1, names.end());
  return option;
}

}  // namespace

std::vector<Option> ignored_vllm_options() {
  std::vector<Option> options;
  for (const std::string_view word : split(kIgnored, ' ')) {
    options.push_back(declare(word, Option::Support::kIgnored, {}));
  }
  return options;
}

std::vector<Option> refused_vllm_options() {
  std::vector<Option> options;
  for (const LackingFeature& feature : kRefused) {
    for (const std::string_view word : split(feature.options, ' ')) {
      options.push_back(declare(word, Option::Support::kRefused, feature.name));
    }
  }
  return options;
}

}  // namespace outrider
