#include "outrider/option_table.h"

#include "options/vllm_options.h"

namespace outrider {
namespace {

using enum Option::Syntax;

std::vector<std::string_view> quantizations() {
  return {"none",         "int8",           "int4",
          "fp8",          "gptq",           "gptq_marlin",
          "awq",          "awq_marlin",     "compressed-tensors",
          "gguf",         "mxfp4",          "modelopt",
          "modelopt_fp4", "modelopt_mixed", "fbgemm_fp8",
          "bitsandbytes"};
}

std::vector<Option> model_options(EngineOptions& engine) {
  return {
      {"model", &engine.model, "A Hub id or a folder. It may also be given as the first argument."},
      {"revision", &engine.revision, "The model's branch, tag or commit on the Hub."},
      {"tokenizer", &engine.tokenizer, "A Hub id or a folder to take the tokenizer from, instead of the model."},
      {"tokenizer-revision", &engine.tokenizer_revision, "The tokenizer's branch, tag or commit on the Hub."},
      {"skip-tokenizer-init", &engine.skip_tokenizer_init,
       "Read no tokenizer: prompts are token ids, and so are replies.", kSwitch},
      {"hf-config-path", &engine.hf_config_path,
       "A Hub id or a folder to take config.json and generation_config.json from, instead of the model."},
      {"download-dir", &engine.download_dir, "Where downloads go, instead of the Hugging Face cache."},
      {"hf-token", &engine.hf_token, "A Hub access token, instead of HF_TOKEN or the saved login.", kOptionalValue},
      {.name = "load-format",
       .field = &engine.load_format,
       .help = "Which weight files to read. With dummy the weights are random, for benchmarks. vLLM's other readers of "
               "the same files count as auto, safetensors or pt.",
       .choices = {"auto", "safetensors", "pt", "gguf", "dummy", "hf", "fastsafetensors", "instanttensor",
                   "runai_streamer", "npcache", "mistral", "bitsandbytes"}},
      {.name = "dtype",
       .field = &engine.dtype,
       .help = "The type of the weights and the cache. With auto, a 16-bit checkpoint keeps its type and a 32-bit one "
               "is narrowed.",
       .choices = {"auto", "bfloat16", "float16", "half", "float32", "float"}},
      {.name = "quantization",
       .field = &engine.quantization,
       .help = "int8, int4 and fp8 quantize the weights as they load, which is faster and smaller at some cost in "
               "quality. A quantized checkpoint needs no option, and naming its method only checks it.",
       .choices = quantizations(),
       .aliases = {"q"}},
      {.name = "kv-cache-dtype",
       .field = &engine.kv_cache_dtype,
       .help = "The type of the KV cache. The 8-bit types halve its size, at some cost in quality.",
       .choices = {"auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_e5m2", "int8", "fp8_per_token_head",
                   "int8_per_token_head"}},
      {.name = "packed-cache-dir",
       .field = &engine.packed_cache_dir,
       .help = "Where a CPU's quantized weights and a GPU's checks are kept between starts; by default outrider/packed "
               "in the user's cache folder.",
       .variable = "OUTRIDER_PACKED_CACHE_DIR"},
      {.name = "packed-cache-size",
       .field = &engine.packed_cache_size,
       .help = "The most bytes kept there; by default 32G, and 0 keeps none.",
       .syntax = kSize,
       .min = 0,
       .variable = "OUTRIDER_PACKED_CACHE_SIZE"},
      {.name = "max-model-len",
       .field = &engine.max_model_len,
       .help = "The most tokens in a prompt and its reply; by default the model's own limit. With auto or -1, as many "
               "as the cache holds.",
       .syntax = kSize,
       .min = EngineOptions::kFitToCache},
      {"disable-sliding-window", &engine.disable_sliding_window,
       "Attend to the whole context, which is then no longer than the model's window.", kSwitch},
      {"hf-overrides", &engine.hf_overrides, "Values that replace those in config.json.", kJson},
      {"rope-scaling", &engine.rope_scaling, "Replaces the model's RoPE scaling.", kJson},
      {.name = "rope-theta", .field = &engine.rope_theta, .help = "Replaces the model's RoPE base.", .min = 1},
  };
}

std::vector<Option> generation_options(Configuration& config) {
  EngineOptions& engine = config.engine;
  return {
      {"chat-template", &engine.chat_template, "A file, or Jinja source, that replaces the model's chat template."},
      {.name = "tokenizer-mode",
       .field = &config.tokenizer_mode,
       .help = "With deepseek_v32 or deepseek_v4, that built-in chat template replaces the model's. The others count "
               "as auto.",
       .choices = {"auto", "hf", "slow", "mistral", "deepseek_v32", "deepseek_v4"}},
      {.name = "chat-template-content-format",
       .field = &engine.chat_template_content_format,
       .help = "Whether the template gets a message's content as one string or as a list of parts.",
       .choices = {"auto", "string", "openai"}},
      {"generation-config", &engine.generation_config,
       "Where sampling defaults come from: auto (the model's generation_config.json), vllm (neutral values) or a "
       "folder."},
      {"override-generation-config", &engine.override_generation_config,
       "Sampling defaults that win over the model's. Its max_new_tokens caps every request.", kJson},
      {"seed", &engine.seed, "Seeds the requests that have no seed of their own; by default random."},
      {.name = "max-logprobs",
       .field = &engine.max_logprobs,
       .help = "The most alternatives that a request may ask for at each token; -1 lifts the cap.",
       .min = -1},
      {.name = "logprobs-mode",
       .field = &engine.logprobs_mode,
       .help = "What is reported for a token: values before or after penalties, temperature and filters.",
       .choices = {"raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"}},
  };
}

std::vector<Option> resource_options(EngineOptions& engine) {
  return {
      {.name = "device",
       .field = &engine.device,
       .help = "Where the model runs. With auto, on an NVIDIA GPU if the host has one. The dummy device computes "
               "nothing, and shows what the host costs.",
       .choices = {"auto", "cpu", "cuda", "dummy"}},
      {"enforce-eager", &engine.enforce_eager, "Use no CUDA graphs.", kSwitch},
      {"async-scheduling", &engine.async_scheduling,
       "On a GPU, launch each step before the last one's tokens are known.", kSwitch},
      {.name = "tensor-parallel-size",
       .field = &engine.tensor_parallel_size,
       .help = "How many ranks divide the model: GPUs, shares of the cores, or the processes of mpirun.",
       .min = 1,
       .aliases = {"tp"}},
      {.name = "threads",
       .field = &engine.threads,
       .help = "Threads that run the model; by default the cores that the affinity mask and the cgroup allow.",
       .min = 1},
      {.name = "gpu-memory-utilization",
       .field = &engine.gpu_memory_utilization,
       .help = "The share of the device's memory for the weights and the cache. On a CPU, that is the host's memory.",
       .min = 0.001,
       .max = 1,
       .aliases = {"device-memory-utilization"}},
      {.name = "kv-cache-memory-bytes",
       .field = &engine.kv_cache_memory_bytes,
       .help = "The size of the KV cache. VLLM_CPU_KVCACHE_SPACE gives it in GiB.",
       .syntax = kSize,
       .min = 1,
       .aliases = {"kv-cache-memory"}},
      {.name = "num-gpu-blocks-override",
       .field = &engine.num_gpu_blocks_override,
       .help = "The size of the KV cache in blocks.",
       .min = 1},
      {.name = "block-size", .field = &engine.block_size, .help = "Tokens in one block of the cache.", .min = 1},
      {"enable-prefix-caching", &engine.enable_prefix_caching, "Reuse the cached start of earlier prompts.", kSwitch},
  };
}

std::vector<Option> scheduling_options(Configuration& config) {
  EngineOptions& engine = config.engine;
  return {
      {"enable-chunked-prefill", &engine.enable_chunked_prefill, "Spread a long prompt over several steps.", kSwitch},
      {.name = "max-num-batched-tokens",
       .field = &engine.max_num_batched_tokens,
       .help = "The most tokens in one step; by default it follows the machine's speed.",
       .syntax = kSize,
       .min = 1},
      {.name = "max-num-seqs", .field = &engine.max_num_seqs, .help = "The most sequences in one step.", .min = 1},
      {.name = "max-num-scheduled-tokens",
       .field = &config.max_num_scheduled_tokens,
       .help = "Lowers --max-num-batched-tokens.",
       .syntax = kSize,
       .min = 1},
      {.name = "max-num-active-seqs", .field = &config.max_num_active_seqs, .help = "Lowers --max-num-seqs.", .min = 1},
      {.name = "long-prefill-token-threshold",
       .field = &engine.long_prefill_token_threshold,
       .help = "The most tokens of one prompt in one step; 0 sets no cap.",
       .min = 0},
      {.name = "scheduling-policy",
       .field = &engine.scheduling_policy,
       .help = "Serve in order of arrival, or by each request's priority (lower first).",
       .choices = {"fcfs", "priority"}},
  };
}

std::vector<Option> lora_options(LoraOptions& lora, ServerOptions& server) {
  return {
      {"enable-lora", &lora.enabled, "Serve LoRA adapters beside the model. Naming any turns this on.", kSwitch},
      {"lora-modules", &server.lora_modules,
       "Adapters, each as NAME=PATH or as JSON with name, path and optionally base_model_name, speculative_model and "
       "draft_lora_path.",
       kList},
      {.name = "max-loras",
       .field = &lora.max_loras,
       .help = "The most adapters in one step; by default as many as memory allows.",
       .min = 1},
      {.name = "max-cpu-loras",
       .field = &lora.max_cpu_loras,
       .help = "The most adapters in memory; by default as many as fit.",
       .min = 1},
      {.name = "max-lora-rank",
       .field = &lora.max_rank,
       .help = "Refuse adapters of a higher rank; by default none is.",
       .min = 1},
      {.name = "lora-extra-vocab-size",
       .field = &lora.extra_vocab_size,
       .help = "Refuse adapters that add more tokens; by default none is.",
       .min = 0},
      {"lora-target-modules", &lora.target_modules,
       "Apply adapters' low-rank terms only to these modules, such as o_proj or qkv_proj; by default to all.", kList},
      {.name = "allow-runtime-lora-updating",
       .field = &server.allow_runtime_lora_updating,
       .help = "Let clients load and unload adapters.",
       .syntax = kSwitch,
       .variable = "VLLM_ALLOW_RUNTIME_LORA_UPDATING"},
      {.name = "lora-resolver-cache-dir",
       .field = &server.lora_resolver_cache_dir,
       .help = "A folder whose subfolders are loaded as adapters when a request names one.",
       .variable = "VLLM_LORA_RESOLVER_CACHE_DIR"},
  };
}

// The aliases are the flags that vLLM had before --speculative-config.
std::vector<Option> speculation_options(SpeculationOptions& speculation) {
  return {
      {.name = "speculative-config", .help = "The keys below, as one object.", .syntax = kJson, .aliases = {"sc"}},
      {.name = "speculative-config.method",
       .field = &speculation.method,
       .help = "How tokens are drafted. By default it is detected from the draft model. Without one it is mtp if the "
               "checkpoint has such a head, and otherwise ngram.",
       .choices = {"none", "ngram", "suffix", "draft_model", "medusa", "mlp_speculator", "eagle", "eagle3", "dflash",
                   "dspark", "mtp", "deepseek_mtp", "gemma4_mtp", "glm4_moe_mtp", "glm4_moe_lite_mtp", "nemotron_h_mtp",
                   "qwen3_5_mtp", "qwen3_next_mtp"},
       .aliases = {"spec-method"}},
      {.name = "speculative-config.model",
       .field = &speculation.model,
       .help = "The draft model or head: a Hub id or a folder. [ngram] selects lookup.",
       .aliases = {"speculative-model", "spec-model"}},
      {"speculative-config.revision", &speculation.revision, "The draft's branch, tag or commit on the Hub."},
      {.name = "speculative-config.quantization",
       .field = &speculation.quantization,
       .help = "Quantizes the draft, which never changes a reply. By default it is int8, or none if not adaptive.",
       .choices = quantizations(),
       .aliases = {"speculative-model-quantization"}},
      {.name = "speculative-config.num_speculative_tokens",
       .field = &speculation.num_speculative_tokens,
       .help = "The longest draft.",
       .min = 1,
       .aliases = {"num-speculative-tokens", "spec-tokens"}},
      {"speculative-config.adaptive", &speculation.adaptive,
       "Draft only as much as pays. When off, every draft is a chain of full length.", kSwitch},
      {"speculative-config.parallel_drafting", &speculation.parallel_drafting,
       "Require that an EAGLE-3 head is a P-EAGLE head. Heads that guess a block at once are detected anyway.",
       kSwitch},
      {.name = "speculative-config.draft_tensor_parallel_size",
       .field = &speculation.draft_tensor_parallel_size,
       .help = "The ranks that run the draft: 1, or by default all.",
       .min = 1,
       .aliases = {"speculative-draft-tensor-parallel-size", "spec-draft-tp"}},
      {.name = "speculative-config.prompt_lookup_min",
       .field = &speculation.prompt_lookup_min,
       .help = "The shortest match that lookup drafts from; by default 1, whatever the longest is.",
       .min = 1,
       .aliases = {"ngram-prompt-lookup-min"}},
      {.name = "speculative-config.prompt_lookup_max",
       .field = &speculation.prompt_lookup_max,
       .help = "The longest match that lookup searches for; by default 32.",
       .min = 1,
       .aliases = {"ngram-prompt-lookup-max"}},
      {.name = "speculative-config.suffix_decoding_max_tree_depth",
       .field = &speculation.suffix_decoding_max_tree_depth,
       .help = "The longest match, in suffix decoding.",
       .min = 1},
      {.name = "speculative-config.suffix_decoding_max_cached_requests",
       .field = &speculation.suffix_decoding_max_cached_requests,
       .help = "How many earlier replies suffix decoding drafts from.",
       .min = 0},
      {.name = "speculative-config.suffix_decoding_max_spec_factor",
       .field = &speculation.suffix_decoding_max_spec_factor,
       .help = "Tokens drafted for each token matched, in suffix decoding.",
       .min = 0},
      {.name = "speculative-config.suffix_decoding_min_token_prob",
       .field = &speculation.suffix_decoding_min_token_prob,
       .help = "The estimated probability below which suffix decoding stops drafting.",
       .min = 0,
       .max = 1},
      {.name = "speculative-config.max_model_len",
       .field = &speculation.max_model_len,
       .help = "Longer sequences go on without drafts.",
       .syntax = kSize,
       .min = 1,
       .aliases = {"speculative-max-model-len"}},
      {.name = "speculative-config.disable_by_batch_size",
       .field = &speculation.disable_by_batch_size,
       .help = "Larger batches run without drafts.",
       .min = 1,
       .aliases = {"speculative-disable-by-batch-size"}},
      {.name = "speculative-config.acceptance_method",
       .field = &speculation.acceptance_method,
       .help = "Typical acceptance is lossy: it also keeps drafts that the model finds merely plausible.",
       .choices = {"rejection_sampler", "typical_acceptance_sampler"},
       .aliases = {"spec-decoding-acceptance-method"}},
      {.name = "speculative-config.posterior_threshold",
       .field = &speculation.posterior_threshold,
       .help = "Typical acceptance keeps any draft that is likelier than this.",
       .min = 0,
       .max = 1,
       .aliases = {"typical-acceptance-sampler-posterior-threshold"}},
      {.name = "speculative-config.posterior_alpha",
       .field = &speculation.posterior_alpha,
       .help = "Typical acceptance also keeps a draft that is likelier than this times exp(-entropy).",
       .min = 0,
       .aliases = {"typical-acceptance-sampler-posterior-alpha"}},
  };
}

std::vector<Option> server_options(Configuration& config) {
  ServerOptions& server = config.server;
  return {
      {"config", {}, "A YAML file whose keys are the names of flags. Flags win over it."},
      {"dry-run", &config.dry_run,
       "Check the flags and the model, print the memory plan and exit, without loading weights.", kSwitch},
      {"host", &server.host, "The address to listen on; 0.0.0.0 or :: accepts other machines."},
      {.name = "port", .field = &server.port, .help = "The port to listen on; 0 picks one.", .min = 0, .max = 65535},
      {.name = "api-key",
       .field = &server.api_keys,
       .help = "Require one of these keys on every route but the chat page, the probes and /metrics.",
       .syntax = kList,
       .variable = "VLLM_API_KEY"},
      {"served-model-name", &server.served_model_names,
       "The names that requests may give as model; by default the model argument. The first labels the metrics.",
       kList},
      {.name = "max-num-queued-reqs",
       .field = &server.max_num_queued_reqs,
       .help = "The most prompts running or waiting. Further requests get status 503.",
       .min = 1},
      {.name = "max-num-queued-tokens",
       .field = &server.max_num_queued_tokens,
       .help = "With this many tokens in prompts that have no reply yet, further requests get status 503.",
       .syntax = kSize,
       .min = 1},
      {.name = "shutdown-timeout",
       .field = &server.shutdown_timeout,
       .help = "The seconds that open requests get to finish after SIGTERM.",
       .min = 0},
  };
}

std::vector<Option> network_options(ServerOptions& server) {
  return {
      {"uds", &server.uds, "Listen on this Unix socket instead of a host and port."},
      {"root-path", &server.root_path,
       "The prefix under which a proxy offers the server. Routes work with and without it."},
      {.name = "sse-keep-alive-interval",
       .field = &server.sse_keep_alive_interval,
       .help = "Send a comment on a stream that has been silent for this many seconds; 0 sends none.",
       .min = 0},
      {"ssl-certfile", &server.ssl_certfile, "Serve HTTPS with this certificate chain, in PEM."},
      {"ssl-keyfile", &server.ssl_keyfile, "The certificate's private key, if its own file does not hold it."},
      {"ssl-ca-certs", &server.ssl_ca_certs, "The authorities that clients' certificates are checked against."},
      {.name = "ssl-cert-reqs",
       .field = &server.ssl_cert_reqs,
       .help = "Clients' certificates are not asked for (0), optional (1) or required (2).",
       .min = 0,
       .max = 2},
      {"ssl-ciphers", &server.ssl_ciphers, "OpenSSL's list of the ciphers allowed in TLS 1.2."},
      {"enable-ssl-refresh", &server.enable_ssl_refresh, "Load the certificate files again when they change.", kSwitch},
      {"allowed-hosts", &server.allowed_hosts,
       "The names, such as a proxy's, that a request's Host may have beside this machine's; * allows all. Without it, "
       "Host is checked only on a loopback address without --api-key.",
       kJsonList},
      {"allowed-origins", &server.allowed_origins, "The origins whose pages may call the server; by default none.",
       kJsonList},
      {"allowed-methods", &server.allowed_methods, "The methods that those pages may use.", kJsonList},
      {"allowed-headers", &server.allowed_headers, "The headers that those pages may send.", kJsonList},
      {"allow-credentials", &server.allow_credentials, "Let those pages send cookies.", kSwitch},
  };
}

std::vector<Option> reply_options(EngineOptions& engine, ServerOptions& server) {
  return {
      {"enable-auto-tool-choice", &server.enable_auto_tool_choice,
       "Refuse to start without a parser of calls. With one, the model may always decide whether to call a tool.",
       kSwitch},
      {"tool-call-parser", &server.tool_call_parser,
       "How the model writes its calls, such as hermes, qwen3_coder, glm47 or gemma4; or none. By default it is chosen "
       "from the chat template."},
      {.name = "tool-strict-level",
       .field = &server.tool_strict_level,
       .help = "What a call that the model chooses must keep to: the schemas of strict tools (auto), also the tools' "
               "names (function), or every tool's schema (parameter).",
       .choices = {"auto", "function", "parameter"}},
      {.name = "reasoning-parser",
       .field = &server.reasoning_parser,
       .help =
           "How the model marks its reasoning, such as qwen3, deepseek_r1, mistral or gemma4; or none. Unless another "
           "flag names a parser or marks, it is chosen from the chat template.",
       .aliases = {"structured-outputs-config.reasoning_parser", "reasoning-config.reasoning_parser"}},
      {"reasoning-config", {}, "An object whose reasoning_parser is the flag above.", kJson},
      {"reasoning-config.reasoning_start_str", &server.reasoning_start_str,
       "Without a reasoning parser, the text after which thinking_token_budget counts."},
      {"reasoning-config.reasoning_end_str", &server.reasoning_end_str,
       "Without a reasoning parser, the text that is forced once that budget is spent."},
      {.name = "anthropic-disabled-thinking-effort",
       .field = &server.anthropic_disabled_thinking_effort,
       .help = "The reasoning_effort of a request to /v1/messages whose thinking is disabled. With auto, the "
               "template only gets enable_thinking as false.",
       .choices = {"auto", "none", "low", "medium", "high", "xhigh", "max"}},
      {"structured-outputs-config", {}, "The keys below, as one object.", kJson},
      {.name = "structured-outputs-config.disable_any_whitespace",
       .field = &engine.disable_any_whitespace,
       .help = "JSON has one space after each comma and colon, and no other whitespace.",
       .syntax = kSwitch,
       .aliases = {"guided-decoding-disable-any-whitespace"}},
      {"structured-outputs-config.enable_in_reasoning", &engine.constrain_reasoning,
       "A structured output binds the whole reply, and leaves no room for reasoning.", kSwitch},
  };
}

std::vector<Option> api_options(ServerOptions& server) {
  return {
      {"enable-tokenizer-info-endpoint", &server.enable_tokenizer_info_endpoint, "Serve /tokenizer_info.", kSwitch},
      {.name = "dev-mode",
       .field = &server.dev_mode,
       .help = "Serve /reset_prefix_cache.",
       .syntax = kSwitch,
       .variable = "VLLM_SERVER_DEV_MODE"},
      {"response-role", &server.response_role, "The role of a chat reply."},
      {"default-chat-template-kwargs", &server.default_chat_template_kwargs,
       "Variables for the chat template. A request's chat_template_kwargs win over them.", kJson},
      {"trust-request-chat-template", &server.trust_request_chat_template, "Let a request bring its own chat template.",
       kSwitch},
      {"exclude-tools-when-tool-choice-none", &server.exclude_tools_when_tool_choice_none,
       "Leave tools out of the prompt when tool_choice is none.", kSwitch},
      {"enable-prompt-tokens-details", &server.enable_prompt_tokens_details, "Report cached tokens in usage.", kSwitch},
      {"enable-per-request-metrics", &server.enable_per_request_metrics, "Report a reply's timings in its metrics.",
       kSwitch},
      {"enable-force-include-usage", &server.enable_force_include_usage, "Report usage in every chunk of every stream.",
       kSwitch},
      {"enable-request-id-headers", &server.enable_request_id_headers, "Send X-Request-Id with every response.",
       kSwitch},
      {"return-tokens-as-token-ids", &server.return_tokens_as_token_ids,
       "Write the tokens in log-probabilities as token_id:N.", kSwitch},
      {.name = "fingerprint-mode",
       .field = &server.fingerprint_mode,
       .help = "A reply's system_fingerprint: the release and a hash of the engine's choices (full or hash), "
               "--fingerprint-value (custom), or null.",
       .choices = {"full", "hash", "custom", "none"}},
      {"fingerprint-value", &server.fingerprint_value, "The system_fingerprint when its mode is custom."},
  };
}

std::vector<Option> log_options(Configuration& config) {
  return {
      {.name = "log-level",
       .field = &config.log_level,
       .help = "The least severe lines to log.",
       .choices = {"debug", "info", "warning", "error", "critical", "notset"},
       .aliases = {"logging-config.log_level"},
       .variable = "VLLM_LOGGING_LEVEL"},
      {"logging-config", {}, "An object whose log_level is the flag above.", kJson},
      {"enable-log-requests", &config.server.enable_log_requests,
       "Log each request's id and size, and at the level debug also its prompt.", kSwitch},
      {"enable-log-outputs", &config.server.enable_log_outputs, "Log each reply's text.", kSwitch},
      {.name = "max-log-len",
       .field = &config.server.max_log_len,
       .help = "Log at most this many characters of a prompt or a reply.",
       .min = 0},
      {"otlp-traces-endpoint", &config.server.otlp_traces_endpoint, "Send a span for each request to this collector."},
      {"disable-log-stats", &config.server.disable_log_stats, "Leave out the periodic line of statistics.", kSwitch},
      {"disable-log-rejections", &config.server.disable_log_rejections, "Leave out the line for each rejected request.",
       kSwitch},
  };
}

}  // namespace

std::vector<OptionGroup> option_table(Configuration& config) {
  return {
      {"Model", model_options(config.engine)},
      {"Generation", generation_options(config)},
      {"Threads and memory", resource_options(config.engine)},
      {"Scheduling", scheduling_options(config)},
      {"Speculation", speculation_options(config.engine.speculation)},
      {"LoRA", lora_options(config.engine.lora, config.server)},
      {"Server", server_options(config)},
      {"Network", network_options(config.server)},
      {"API", api_options(config.server)},
      {"Tools, reasoning and structured output", reply_options(config.engine, config.server)},
      {"Logging", log_options(config)},
      {"Accepted without effect", ignored_vllm_options()},
      {"Refused", refused_vllm_options()},
  };
}

}  // namespace outrider
