#include "options/vllm_options.h"

#include <array>

#include "options/split.h"

// Each list holds words of three forms: `switch`, `list...` and `option=`. A refused option's neutral values follow
// its `=`, separated by commas. Aliases follow the name, each after a slash.
namespace outrider {
namespace {

constexpr std::string_view kIgnoredFlags =
    // Python, PyTorch and GPU kernels.
    "trust-remote-code code-revision= model-impl= compilation-config/cc= optimization-level= "
    "performance-mode= attention-backend= attention-config/ac= kernel-config= linear-backend= ir-op-priority= "
    "cudagraph-capture-sizes... cuda-graph-sizes... max-cudagraph-capture-size= max-seq-len-to-capture= "
    "max-context-len-to-capture= enable-flashinfer-autotune disable-cascade-attn disable-custom-all-reduce "
    "enable-cumem-allocator use-fp64-gumbel override-attention-dtype= calculate-kv-scales profiler-config= "
    "jit-monitor-mode= jit-monitor-verbose cudagraph-metrics enable-layerwise-nvtx-tracing "
    // Processes and loading.
    "distributed-executor-backend= worker-use-ray engine-use-ray ray-workers-use-nsight max-parallel-loading-workers= "
    "api-server-count/asc= renderer-num-workers= disable-frontend-multiprocessing tokenizer-pool-size= "
    "tokenizer-pool-type= tokenizer-pool-extra-config= model-loader-extra-config= ignore-patterns... "
    "use-tqdm-on-load safetensors-load-strategy= safetensors-prefetch-num-threads= safetensors-prefetch-block-size= "
    "pt-load-map-location= allow-deprecated-quantization fail-on-environ-validation numa-bind numa-bind-nodes... "
    "numa-bind-cpus... enable-shm-tensor-arena "
    // vLLM's scheduler and cache.
    "swap-space= preemption-mode= use-v2-block-manager num-lookahead-slots= num-scheduler-steps= "
    "multi-step-stream-outputs scheduler-delay-factor= scheduler-reserve-full-isl "
    "disable-async-output-proc disable-hybrid-kv-cache-manager prefix-caching-hash-algo= max-num-partial-prefills= "
    "max-long-partial-prefills= watermark= stream-interval= prefix-cache-retention-interval= prefix-match-unit= "
    "long-prefill-token-threshold-adaptive prefill-schedule-interval= "
    // Drafts change only the speed.
    "speculative-disable-mqa-scorer disable-logprobs-during-spec-decoding "
    "speculative-config.tensor_parallel_size= speculative-config.code_revision= speculative-config.draft_load_config= "
    "speculative-config.kv_cache_dtype= speculative-config.attention_backend= speculative-config.moe_backend= "
    "speculative-config.enforce_eager speculative-config.draft_sample_method= speculative-config.disable_logprobs "
    "speculative-config.disable_mqa_scorer speculative-config.disable_padded_drafter_batch "
    "speculative-config.disable_eagle_block_drop speculative-config.use_local_argmax_reduction "
    "speculative-config.num_speculative_tokens_per_batch_size= speculative-config.enable_adaptive_verification "
    "speculative-config.speculative_token_tree= speculative-config.suffix_decoding_corpus_tokens= "
    "speculative-config.index_share_for_mtp_iteration speculative-config.dspark_draft_topk= "
    // There is one grammar engine, which adds no property that a schema does not ask for. A parser suffices to reason.
    "structured-outputs-config.backend/guided-decoding-backend= "
    "structured-outputs-config.disable_fallback/guided-decoding-disable-fallback "
    "structured-outputs-config.disable_additional_properties/guided-decoding-disable-additional-properties "
    "enable-reasoning expand-tools-even-if-tool-choice-none "
    // vLLM's LoRA kernels.
    "lora-dtype= fully-sharded-loras enable-lora-bias specialize-active-lora "
    // How vLLM's processes meet and exchange.
    "master-addr= master-port= distributed-timeout-seconds= cpu-distributed-timeout-seconds= dcp-comm-backend= "
    "dcp-q-replicate dcp-kv-cache-interleave-size= cp-kv-cache-interleave-size= data-parallel-address/dpa= "
    "data-parallel-rpc-port/dpp= data-parallel-backend/dpb= data-parallel-supervisor-port= dp-sync-interval= "
    "dp-supervisor-probe-interval-s= dp-supervisor-probe-timeout-s= dp-supervisor-probe-failure-threshold= "
    "disable-nccl-for-dp-synchronization dbo-decode-token-threshold= dbo-prefill-token-threshold= "
    "elastic-ep-max-dp-size= eplb-config= expert-placement-strategy= enable-ep-weight-filter all2all-backend= "
    "enable-hc-sp enable-batch-sharded-sampling fault-tolerance-config= "
    // Sleeping needs no switch.
    "enable-sleep-mode "
    // Settings of other features whose switches are refused.
    "max-prompt-adapters= max-prompt-adapter-token= kv-offloading-backend= offload-backend= offload-num-in-group= "
    "offload-prefetch-step= offload-params... cpu-offload-params... sleep-mode-offload-cudagraph "
    "sleep-preserve-parameter-names... enable-nccl-comm-suspend enable-flash-late-interaction max-lora-cls-labels= "
    "logits-processor-pattern= "
    // Choices of kernels for experts, recurrent layers and shared caches, and of how their states are kept.
    "moe-backend= enable-mixed-moe-lora-format enable-moe-shared-loras sparse-indexer-topk-backend= "
    "gdn-prefill-backend= kda-prefill-backend= kda-decode-backend= mamba-backend= mamba-ssu-algorithm= "
    "mamba-cache-philox-rounds= mamba-cache-dtype= mamba-cache-mode= mamba-ssm-cache-dtype= mamba-block-size= "
    "enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint replayssm-buffer-len= use-replayssm "
    "kv-sharing-fast-prefill swa-bounded-replay engram-config= cohere-format= cohere-is-reasoning-model "
    // How vLLM processes and encodes images, and settings of videos, which requests cannot have.
    "trust-request-mm-kwargs skip-mm-profiling enable-tower-connector-lora "
    "mm-processor-cache-type= disable-mm-preprocessor-cache mm-processor-device= "
    "mm-hasher-algorithm= mm-shm-cache-max-object-size-mb= mm-encoder-tp-mode= mm-encoder-attn-backend= "
    "mm-encoder-attn-dtype= mm-encoder-fp8-scale-path= mm-encoder-fp8-scale-save-path= "
    "mm-encoder-fp8-scale-save-margin= mm-tensor-ipc= mm-ipc-gpu-memory-gb= mm-device-do-normalize "
    "interleave-mm-strings disable-chunked-mm-input video-pruning-rate= video-pruning-method= ec-manager-config= "
    // Logs, metrics and the web framework.
    "disable-log-requests collect-detailed-traces... uvicorn-log-level= disable-uvicorn-access-log "
    "disable-access-log-for-endpoints= log-error-stack aggregate-engine-logging show-hidden-metrics-for-version= "
    "enable-log-deltas enable-logging-iteration-details logging-config.formatter= logging-config.configure_logging "
    "logging-config.pylogging_config_file/log-config-file= kv-cache-metrics kv-cache-metrics-sample= "
    "enable-mfu-metrics custom-histogram-buckets= disable-fastapi-docs enable-offline-docs "
    "enable-server-load-tracking h11-max-incomplete-event-size= h11-max-header-count=";

struct LackingFeature {
  std::string_view name;
  std::string_view options;
};

constexpr auto kRefusedFlags = std::to_array<LackingFeature>({
    {"other quantization settings than the checkpoint's and --quantization",
     "quantization-config= quantization-param-path= qlora-adapter-name-or-path="},
    {"other devices than CPUs and the GPUs of CUDA_VISIBLE_DEVICES", "device-ids= override-neuron-config="},
    {"other ways to span hosts than mpirun", "nnodes/n=1 node-rank/r=0 headless"},
    {"replicas that are started apart",
     "data-parallel-size-local/dpl=1 data-parallel-rank/dpn=0 data-parallel-start-rank/dpr=0 "
     "data-parallel-hybrid-lb/dph data-parallel-external-lb/dpe data-parallel-multi-port-external-lb/dpm"},
    {"context parallelism, and changing or balancing ranks while serving",
     "decode-context-parallel-size/dcp=1 prefill-context-parallel-size/pcp=1 enable-elastic-ep enable-eplb enable-dbo "
     "ubatch-size=0,1 enable-fault-tolerance"},
    {"offloading whole layers, and KV transfer",
     "offload-group-size=0 kv-transfer-config= kv-events-config= ec-transfer-config= tokens-only"},
    {"sending weights by NCCL", "weight-transfer-config="},
    {"embedding long texts in chunks, calibrated scores and reward models",
     "pooler-config.enable_chunked_processing pooler-config.max_embed_len= pooler-config.logit_mean= "
     "pooler-config.logit_sigma= pooler-config.step_tag_id= pooler-config.returned_token_ids= "
     "pooler-config.tok_pooling_type=ALL pooler-config.task=embed,classify,token_embed"},
    {"diffusion models and auxiliary outputs", "diffusion-config/dc= aux-output-config="},
    {"audio, video, and images as embeddings", "enable-mm-embeds media-io-kwargs= mm-encoder-only default-mm-loras="},
    {"prompt adapters and prompt embeddings", "enable-prompt-adapter prompt-adapters... enable-prompt-embeds"},
    {"Python plugins",
     "middleware= logits-processors... tool-parser-plugin= "
     "structured-outputs-config.reasoning_parser_plugin/reasoning-parser-plugin=nano_v3_reasoning_parser.py "
     "io-processor-plugin= scheduler-cls= worker-cls=auto worker-extension-cls= model-class-overrides= "
     "additional-config="},
    {"other formats than Hugging Face's", "config-format=auto,hf,mistral"},
    {"LongLoRA", "long-lora-scaling-factors="},
    {"a cache type for each layer", "kv-cache-dtype-skip-layers..."},
    {"these kinds of speculation",
     "speculative-config.rejection_sample_method=standard "
     "speculative-config.use_heterogeneous_vocab speculative-config.synthetic_acceptance_rates= "
     "speculative-config.synthetic_acceptance_length="},
    {"these additions to a reply", "per-request-spec-decode-metrics=none enable-trace-replay"},
    {"tools that the server runs", "tool-server="},
    {"watermarks", "watermark-config="},
    {"gRPC", "grpc grpc-port="},
});

Option declare(std::string_view word, Option::Support support, std::string_view help) {
  Option option{.help = help, .syntax = Option::Syntax::kSwitch, .support = support};
  if (const std::size_t equals = word.find('='); equals != std::string_view::npos) {
    option.syntax = Option::Syntax::kValue;
    option.choices = split_at(word.substr(equals + 1), ',');
    word = word.substr(0, equals);
  } else if (word.ends_with("...")) {
    option.syntax = Option::Syntax::kList;
    word.remove_suffix(3);
  }
  const std::vector<std::string_view> names = split_at(word, '/');
  option.name = names.front();
  option.aliases.assign(names.begin() + 1, names.end());
  return option;
}

}  // namespace

std::vector<Option> ignored_vllm_options() {
  std::vector<Option> options;
  for (const std::string_view word : split_at(kIgnoredFlags, ' ')) {
    options.push_back(declare(word, Option::Support::kIgnored, {}));
  }
  return options;
}

std::vector<Option> refused_vllm_options() {
  std::vector<Option> options;
  for (const LackingFeature& feature : kRefusedFlags) {
    for (const std::string_view word : split_at(feature.options, ' ')) {
      options.push_back(declare(word, Option::Support::kRefused, feature.name));
    }
  }
  return options;
}

}  // namespace outrider
