#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace outrider {

// The keys of vLLM's --speculative-config.
struct SpeculationOptions {
  // none, ngram, suffix, draft_model, medusa, mlp_speculator, eagle, eagle3, mtp, dflash or dspark. Left empty, it is
  // detected from `model`. Without one it is mtp if the checkpoint has such a head, and otherwise ngram.
  std::string method;
  std::string model;
  std::string revision;
  std::string quantization;  // As for the model. Left empty, it is int8 if `adaptive`, and otherwise none.
  std::optional<int> num_speculative_tokens;
  bool adaptive = true;
  bool parallel_drafting = false;  // Requires that the head guesses a block at once, which is detected anyway.
  std::optional<int> prompt_lookup_min;
  std::optional<int> prompt_lookup_max;
  int suffix_decoding_max_tree_depth = 24;
  int suffix_decoding_max_cached_requests = 10000;
  double suffix_decoding_max_spec_factor = 1.0;
  double suffix_decoding_min_token_prob = 0.1;
  std::optional<int> max_model_len;
  std::optional<int> disable_by_batch_size;
  std::string acceptance_method = "rejection_sampler";  // Or typical_acceptance_sampler, which is lossy.
  double posterior_threshold = 0.09;
  double posterior_alpha = 0.3;
  std::optional<int> draft_tensor_parallel_size;  // 1, or by default the model's.
};

// Limits that are left empty follow the memory available.
struct LoraOptions {
  bool enabled = false;
  std::optional<int> max_loras;      // Among running requests.
  std::optional<int> max_cpu_loras;  // In memory.
  std::optional<int> max_rank;
  std::optional<int> extra_vocab_size;
  std::vector<std::string> target_modules;  // The only ones that get low-rank terms. Empty is all.
};

// vLLM's --runner, --convert and --task, and the keys of its --pooler-config.
struct PoolingOptions {
  std::string runner = "auto";   // Or generate or pooling.
  std::string convert = "auto";  // Or none, embed or classify.
  std::string task = "auto";     // Sets both.
  std::string pooling_type;      // cls, mean or last.
  std::optional<bool> use_activation;
  std::optional<int> dimensions;
};

// vLLM's options for images.
struct ImageOptions {
  bool language_model_only = false;
  std::string limit_per_prompt;  // This and the next are JSON objects.
  std::string processor_kwargs;
  double processor_cache_gb = 0.25;
  std::vector<std::string> allowed_domains;
  std::string allowed_local_path;
  std::string mmproj;
  std::optional<std::int64_t> encoder_cache_bytes;
};

// Everything that shapes an engine. Names and meanings are those of vLLM's flags; an empty value means "choose".
struct EngineOptions {
  static constexpr int kFitToCache = -1;

  std::string model;  // A Hub id or a folder.
  std::string revision;
  std::string tokenizer;
  std::string tokenizer_revision;
  std::string download_dir;
  std::string hf_token;
  std::string load_format = "auto";  // auto, safetensors, pt or dummy.
  std::string dtype = "auto";        // auto, bfloat16, float16 (half) or float32 (float).
  std::string quantization;          // none, int8, int4, fp8, or the method of a quantized checkpoint.
  std::string kv_cache_dtype = "auto";
  std::string packed_cache_dir;
  std::optional<std::int64_t> packed_cache_size;
  std::optional<int> max_model_len;  // Or kFitToCache.
  std::string hf_overrides;          // A JSON object that patches config.json.
  std::string rope_scaling;          // A JSON object.
  std::optional<double> rope_theta;

  std::optional<std::string> chat_template;
  std::string chat_template_content_format = "auto";
  std::string generation_config = "auto";      // auto, vllm or a folder.
  std::string override_generation_config;      // A JSON object.
  std::optional<std::int64_t> seed;            // For requests without their own. Empty draws one at random.
  int max_logprobs = 20;                       // -1 lifts the cap.
  std::string logprobs_mode = "raw_logprobs";  // Or raw_logits, processed_logprobs, processed_logits.

  std::optional<int> threads;
  std::optional<double> gpu_memory_utilization;
  std::optional<std::int64_t> kv_cache_memory_bytes;
  std::optional<int> num_gpu_blocks_override;
  int block_size = 16;
  bool enable_prefix_caching = true;

  bool enable_chunked_prefill = true;
  std::optional<int> max_num_batched_tokens;
  int max_num_seqs = 256;
  int long_prefill_token_threshold = 0;
  std::string scheduling_policy = "fcfs";  // Or priority.

  SpeculationOptions speculation;
  LoraOptions lora;

  bool disable_any_whitespace = false;  // In structured output.
  bool constrain_reasoning = false;     // A structured output binds the whole reply.

  std::string hf_config_path;  // A Hub id or a folder, for config.json and generation_config.json.
  bool skip_tokenizer_init = false;
  bool disable_sliding_window = false;

  std::string device = "auto";  // Or cpu, cuda or dummy.
  bool enforce_eager = false;   // No CUDA graphs.
  int tensor_parallel_size = 1;
  bool async_scheduling = true;  // On a device that works beside the host.

  PoolingOptions pooling;
  ImageOptions images;

  int pipeline_parallel_size = 1;
  std::string pipeline_layer_partition;  // Each stage's number of layers, such as "10,14".
  int data_parallel_size = 1;
  bool enable_expert_parallel = false;
  // How many experts a GPU leaves in the host's memory. With neither, as few as let the model fit.
  std::optional<double> cpu_offload_gb;
  std::optional<int> cpu_expert_layers;

  double kv_offloading_size = 0;  // In GiB.
  std::string kv_offloading_dir;
  std::optional<std::int64_t> kv_offloading_disk_size;
};

}  // namespace outrider
