"""Written by scripts/write_keywords.py. Those without a description are ignored or refused."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class Keywords(TypedDict, total=False):
    revision: str | None
    """The model's branch, tag or commit on the Hub."""
    tokenizer: str | os.PathLike[str] | None
    """A Hub id or a folder to take the tokenizer from, instead of the model."""
    tokenizer_revision: str | None
    """The tokenizer's branch, tag or commit on the Hub."""
    skip_tokenizer_init: bool | None
    """Read no tokenizer: prompts are token ids, and so are replies."""
    hf_config_path: str | os.PathLike[str] | None
    """A Hub id or a folder to take config.json and generation_config.json from, instead of the model."""
    download_dir: str | os.PathLike[str] | None
    """Where downloads go, instead of the Hugging Face cache."""
    hf_token: Any
    """A Hub access token, instead of HF_TOKEN or the saved login."""
    load_format: str | None
    """Which weight files to read. With dummy the weights are random, for benchmarks. vLLM's other readers of the same
    files count as auto, safetensors or pt."""
    dtype: Any
    """The type of the weights and the cache. With auto, a 16-bit checkpoint keeps its type and a 32-bit one is
    narrowed."""
    quantization: str | None
    """int8, int4 and fp8 quantize the weights as they load, which is faster and smaller at some cost in quality. A
    quantized checkpoint needs no option, and naming its method only checks it."""
    kv_cache_dtype: str | None
    """The type of the KV cache. The 8-bit types halve its size, at some cost in quality."""
    packed_cache_dir: str | os.PathLike[str] | None
    """Where a CPU's quantized weights and a GPU's checks are kept between starts; by default outrider/packed in the
    user's cache folder."""
    packed_cache_size: int | str | None
    """The most bytes kept there; by default 32G, and 0 keeps none."""
    max_model_len: int | str | None
    """The most tokens in a prompt and its reply; by default the model's own limit. With auto or -1, as many as the
    cache holds."""
    disable_sliding_window: bool | None
    """Attend to the whole context, which is then no longer than the model's window."""
    hf_overrides: Mapping[str, Any] | str | None
    """Values that replace those in config.json."""
    rope_scaling: Mapping[str, Any] | str | None
    """Replaces the model's RoPE scaling."""
    rope_theta: float | None
    """Replaces the model's RoPE base."""
    chat_template: str | os.PathLike[str] | None
    """A file, or Jinja source, that replaces the model's chat template."""
    tokenizer_mode: str | None
    """With deepseek_v32 or deepseek_v4, that built-in chat template replaces the model's. The others count as auto."""
    chat_template_content_format: str | None
    """Whether the template gets a message's content as one string or as a list of parts."""
    generation_config: str | None
    """Where sampling defaults come from: auto (the model's generation_config.json), vllm (neutral values) or a
    folder."""
    override_generation_config: Mapping[str, Any] | str | None
    """Sampling defaults that win over the model's. Its max_new_tokens caps every request."""
    seed: int | None
    """Seeds the requests that have no seed of their own; by default random."""
    max_logprobs: int | None
    """The most alternatives that a request may ask for at each token; -1 lifts the cap."""
    logprobs_mode: str | None
    """What is reported for a token: values before or after penalties, temperature and filters."""
    language_model_only: bool | None
    """Serve only text, and leave the vision tower out."""
    limit_mm_per_prompt: Mapping[str, Any] | str | None
    """The most images in a prompt, as {"image": 4} or image=4; by default 999. With 0 the tower is left out."""
    mm_processor_kwargs: Mapping[str, Any] | str | None
    """Settings of the image processor, such as max_pixels or max_soft_tokens."""
    mmproj: str | None
    """A GGUF model's vision tower; by default the mmproj file beside it."""
    allowed_media_domains: Sequence[str] | str | None
    """The only hosts that images are fetched from, which may be private ones; by default any public host."""
    allowed_local_media_path: str | os.PathLike[str] | None
    """A folder whose images requests may name by file URLs."""
    mm_processor_cache_gb: float | None
    """The memory for resized images that may come again."""
    mm_encoder_cache_bytes: int | str | None
    """The memory for the vision tower's outputs; by default 256M, and always enough for one image."""
    runner: str | None
    """Whether the model generates text, or embeds and scores it. With auto, its files tell."""
    convert: str | None
    """With embed, any model gives embeddings."""
    task: str | None
    """Sets both of those, as in older releases of vLLM."""
    pooler_config: Mapping[str, Any] | str | None
    """The keys below, as one object."""
    override_pooler_config: Mapping[str, Any] | str | None
    """The keys below, as one object."""
    device: str | None
    """Where the model runs. With auto, on an NVIDIA GPU if the host has one. The dummy device computes nothing, and
    shows what the host costs."""
    enforce_eager: bool | None
    """Use no CUDA graphs."""
    async_scheduling: bool | None
    """On a GPU, launch each step before the last one's tokens are known."""
    tensor_parallel_size: int | None
    """How many ranks divide the model: GPUs, shares of the cores, or the processes of mpirun."""
    pipeline_parallel_size: int | None
    """How many stages divide the model's layers, each with that many ranks."""
    pipeline_layer_partition: str | None
    """Each stage's number of layers, such as 10,14; by default they follow the GPUs' memories, or on a CPU the work."""
    data_parallel_size: int | None
    """How many replicas of those ranks stand behind the one port."""
    enable_expert_parallel: bool | None
    """Give each rank whole experts. The replicas' ranks then form one group."""
    cpu_offload_gb: float | None
    """Run at least so many GiB of each GPU's experts on the CPU; by default as few as let the model fit."""
    cpu_expert_layers: int | None
    """Run the experts of so many layers on the CPU instead."""
    threads: int | None
    """Threads that run the model; by default the cores that the affinity mask and the cgroup allow."""
    gpu_memory_utilization: float | None
    """The share of the device's memory for the weights and the cache. On a CPU, that is the host's memory."""
    device_memory_utilization: float | None
    """The share of the device's memory for the weights and the cache. On a CPU, that is the host's memory."""
    kv_cache_memory_bytes: int | str | None
    """The size of the KV cache. VLLM_CPU_KVCACHE_SPACE gives it in GiB."""
    kv_cache_memory: int | str | None
    """The size of the KV cache. VLLM_CPU_KVCACHE_SPACE gives it in GiB."""
    num_gpu_blocks_override: int | None
    """The size of the KV cache in blocks."""
    block_size: int | None
    """Tokens in one block of the cache."""
    enable_prefix_caching: bool | None
    """Reuse the cached start of earlier prompts."""
    kv_offloading_size: float | None
    """GiB of the host's memory in which cached prompts outlast their eviction."""
    kv_offloading_dir: str | os.PathLike[str] | None
    """A folder in which they outlast a restart too."""
    kv_offloading_disk_size: int | str | None
    """The most bytes kept there; by default 32G."""
    enable_chunked_prefill: bool | None
    """Spread a long prompt over several steps."""
    max_num_batched_tokens: int | str | None
    """The most tokens in one step; by default it follows the machine's speed."""
    max_num_seqs: int | None
    """The most sequences in one step."""
    max_num_scheduled_tokens: int | str | None
    """Lowers --max-num-batched-tokens."""
    max_num_active_seqs: int | None
    """Lowers --max-num-seqs."""
    long_prefill_token_threshold: int | None
    """The most tokens of one prompt in one step; 0 sets no cap."""
    scheduling_policy: str | None
    """Serve in order of arrival, or by each request's priority (lower first)."""
    speculative_config: Mapping[str, Any] | str | None
    """The keys below, as one object."""
    spec_method: str | None
    """How tokens are drafted. By default it is detected from the draft model. Without one it is mtp if the checkpoint
    has such a head, and otherwise ngram."""
    speculative_model: str | os.PathLike[str] | None
    """The draft model or head: a Hub id or a folder. [ngram] selects lookup."""
    spec_model: str | os.PathLike[str] | None
    """The draft model or head: a Hub id or a folder. [ngram] selects lookup."""
    speculative_model_quantization: str | None
    """Quantizes the draft, which never changes a reply. By default it is int8, or none if not adaptive."""
    num_speculative_tokens: int | None
    """The longest draft."""
    spec_tokens: int | None
    """The longest draft."""
    speculative_draft_tensor_parallel_size: int | None
    """The ranks that run the draft: 1, or by default all."""
    spec_draft_tp: int | None
    """The ranks that run the draft: 1, or by default all."""
    ngram_prompt_lookup_min: int | None
    """The shortest match that lookup drafts from; by default 1, whatever the longest is."""
    ngram_prompt_lookup_max: int | None
    """The longest match that lookup searches for; by default 32."""
    speculative_max_model_len: int | str | None
    """Longer sequences go on without drafts."""
    speculative_disable_by_batch_size: int | None
    """Larger batches run without drafts."""
    spec_decoding_acceptance_method: str | None
    """Typical acceptance is lossy: it also keeps drafts that the model finds merely plausible."""
    typical_acceptance_sampler_posterior_threshold: float | None
    """Typical acceptance keeps any draft that is likelier than this."""
    typical_acceptance_sampler_posterior_alpha: float | None
    """Typical acceptance also keeps a draft that is likelier than this times exp(-entropy)."""
    enable_lora: bool | None
    """Serve LoRA adapters beside the model. Naming any turns this on."""
    max_loras: int | None
    """The most adapters in one step; by default as many as memory allows."""
    max_cpu_loras: int | None
    """The most adapters in memory; by default as many as fit."""
    max_lora_rank: int | None
    """Refuse adapters of a higher rank; by default none is."""
    lora_extra_vocab_size: int | None
    """Refuse adapters that add more tokens; by default none is."""
    lora_target_modules: Sequence[str] | str | None
    """Apply adapters' low-rank terms only to these modules, such as o_proj or qkv_proj; by default to all."""
    dry_run: bool | None
    """Check the flags and the model, print the memory plan and exit, without loading weights."""
    served_model_name: Sequence[str] | str | None
    """The names that requests may give as model; by default the model argument. The first labels the metrics."""
    tool_call_parser: str | None
    """How the model writes its calls, such as hermes, qwen3_coder, glm47 or gemma4; or none. By default it is chosen
    from the chat template."""
    reasoning_parser: str | None
    """How the model marks its reasoning, such as qwen3, deepseek_r1, mistral or gemma4; or none. Unless another flag
    names a parser or marks, it is chosen from the chat template."""
    reasoning_config: Mapping[str, Any] | str | None
    """An object whose reasoning_parser is the flag above."""
    structured_outputs_config: Mapping[str, Any] | str | None
    """The keys below, as one object."""
    guided_decoding_disable_any_whitespace: bool | None
    """JSON has one space after each comma and colon, and no other whitespace."""
    log_level: str | None
    """The least severe lines to log."""
    logging_config: Mapping[str, Any] | str | None
    """An object whose log_level is the flag above."""
    enable_log_requests: bool | None
    """Log each request's id and size, and at the level debug also its prompt."""
    disable_log_stats: bool | None
    """Leave out the periodic line of statistics."""
    trust_remote_code: bool | None
    code_revision: Any
    model_impl: Any
    compilation_config: Any
    optimization_level: Any
    performance_mode: Any
    attention_backend: Any
    attention_config: Any
    kernel_config: Any
    linear_backend: Any
    ir_op_priority: Any
    cudagraph_capture_sizes: Any
    cuda_graph_sizes: Any
    max_cudagraph_capture_size: Any
    max_seq_len_to_capture: Any
    max_context_len_to_capture: Any
    enable_flashinfer_autotune: bool | None
    disable_cascade_attn: bool | None
    disable_custom_all_reduce: bool | None
    enable_cumem_allocator: bool | None
    use_fp64_gumbel: bool | None
    override_attention_dtype: Any
    calculate_kv_scales: bool | None
    profiler_config: Any
    jit_monitor_mode: Any
    jit_monitor_verbose: bool | None
    cudagraph_metrics: bool | None
    enable_layerwise_nvtx_tracing: bool | None
    distributed_executor_backend: Any
    worker_use_ray: bool | None
    engine_use_ray: bool | None
    ray_workers_use_nsight: bool | None
    max_parallel_loading_workers: Any
    api_server_count: Any
    renderer_num_workers: Any
    disable_frontend_multiprocessing: bool | None
    tokenizer_pool_size: Any
    tokenizer_pool_type: Any
    tokenizer_pool_extra_config: Any
    model_loader_extra_config: Any
    ignore_patterns: Any
    use_tqdm_on_load: bool | None
    safetensors_load_strategy: Any
    safetensors_prefetch_num_threads: Any
    safetensors_prefetch_block_size: Any
    pt_load_map_location: Any
    allow_deprecated_quantization: bool | None
    fail_on_environ_validation: bool | None
    numa_bind: bool | None
    numa_bind_nodes: Any
    numa_bind_cpus: Any
    enable_shm_tensor_arena: bool | None
    swap_space: Any
    preemption_mode: Any
    use_v2_block_manager: bool | None
    num_lookahead_slots: Any
    num_scheduler_steps: Any
    multi_step_stream_outputs: bool | None
    scheduler_delay_factor: Any
    scheduler_reserve_full_isl: bool | None
    disable_async_output_proc: bool | None
    disable_hybrid_kv_cache_manager: bool | None
    prefix_caching_hash_algo: Any
    max_num_partial_prefills: Any
    max_long_partial_prefills: Any
    watermark: Any
    stream_interval: Any
    prefix_cache_retention_interval: Any
    prefix_match_unit: Any
    long_prefill_token_threshold_adaptive: bool | None
    prefill_schedule_interval: Any
    speculative_disable_mqa_scorer: bool | None
    disable_logprobs_during_spec_decoding: bool | None
    guided_decoding_backend: Any
    guided_decoding_disable_fallback: bool | None
    guided_decoding_disable_additional_properties: bool | None
    enable_reasoning: bool | None
    expand_tools_even_if_tool_choice_none: bool | None
    lora_dtype: Any
    fully_sharded_loras: bool | None
    enable_lora_bias: bool | None
    specialize_active_lora: bool | None
    master_addr: Any
    master_port: Any
    distributed_timeout_seconds: Any
    cpu_distributed_timeout_seconds: Any
    dcp_comm_backend: Any
    dcp_q_replicate: bool | None
    dcp_kv_cache_interleave_size: Any
    cp_kv_cache_interleave_size: Any
    data_parallel_address: Any
    data_parallel_rpc_port: Any
    data_parallel_backend: Any
    data_parallel_supervisor_port: Any
    dp_sync_interval: Any
    dp_supervisor_probe_interval_s: Any
    dp_supervisor_probe_timeout_s: Any
    dp_supervisor_probe_failure_threshold: Any
    disable_nccl_for_dp_synchronization: bool | None
    dbo_decode_token_threshold: Any
    dbo_prefill_token_threshold: Any
    elastic_ep_max_dp_size: Any
    eplb_config: Any
    expert_placement_strategy: Any
    enable_ep_weight_filter: bool | None
    all2all_backend: Any
    enable_hc_sp: bool | None
    enable_batch_sharded_sampling: bool | None
    fault_tolerance_config: Any
    enable_sleep_mode: bool | None
    max_prompt_adapters: Any
    max_prompt_adapter_token: Any
    kv_offloading_backend: Any
    offload_backend: Any
    offload_num_in_group: Any
    offload_prefetch_step: Any
    offload_params: Any
    cpu_offload_params: Any
    sleep_mode_offload_cudagraph: bool | None
    sleep_preserve_parameter_names: Any
    enable_nccl_comm_suspend: bool | None
    enable_flash_late_interaction: bool | None
    max_lora_cls_labels: Any
    logits_processor_pattern: Any
    moe_backend: Any
    enable_mixed_moe_lora_format: bool | None
    enable_moe_shared_loras: bool | None
    sparse_indexer_topk_backend: Any
    gdn_prefill_backend: Any
    kda_prefill_backend: Any
    kda_decode_backend: Any
    mamba_backend: Any
    mamba_ssu_algorithm: Any
    mamba_cache_philox_rounds: Any
    mamba_cache_dtype: Any
    mamba_cache_mode: Any
    mamba_ssm_cache_dtype: Any
    mamba_block_size: Any
    enable_mamba_cache_stochastic_rounding: bool | None
    enable_mamba_shared_prefix_checkpoint: bool | None
    replayssm_buffer_len: Any
    use_replayssm: bool | None
    kv_sharing_fast_prefill: bool | None
    swa_bounded_replay: bool | None
    engram_config: Any
    cohere_format: Any
    cohere_is_reasoning_model: bool | os.PathLike[str] | None
    trust_request_mm_kwargs: bool | None
    skip_mm_profiling: bool | None
    enable_tower_connector_lora: bool | None
    mm_processor_cache_type: Any
    disable_mm_preprocessor_cache: bool | None
    mm_processor_device: Any
    mm_hasher_algorithm: Any
    mm_shm_cache_max_object_size_mb: Any
    mm_encoder_tp_mode: Any
    mm_encoder_attn_backend: Any
    mm_encoder_attn_dtype: Any
    mm_encoder_fp8_scale_path: Any
    mm_encoder_fp8_scale_save_path: Any
    mm_encoder_fp8_scale_save_margin: Any
    mm_tensor_ipc: Any
    mm_ipc_gpu_memory_gb: Any
    mm_device_do_normalize: bool | None
    interleave_mm_strings: bool | None
    disable_chunked_mm_input: bool | None
    video_pruning_rate: Any
    video_pruning_method: Any
    ec_manager_config: Any
    disable_log_requests: bool | None
    collect_detailed_traces: Any
    uvicorn_log_level: Any
    disable_uvicorn_access_log: bool | None
    disable_access_log_for_endpoints: Any
    log_error_stack: bool | None
    aggregate_engine_logging: bool | None
    show_hidden_metrics_for_version: Any
    enable_log_deltas: bool | None
    enable_logging_iteration_details: bool | None
    log_config_file: Any
    kv_cache_metrics: bool | None
    kv_cache_metrics_sample: Any
    enable_mfu_metrics: bool | None
    custom_histogram_buckets: Any
    disable_fastapi_docs: bool | None
    enable_offline_docs: bool | None
    enable_server_load_tracking: bool | None
    h11_max_incomplete_event_size: Any
    h11_max_header_count: Any
    quantization_config: Any
    quantization_param_path: Any
    qlora_adapter_name_or_path: Any
    device_ids: Any
    override_neuron_config: Any
    nnodes: Any
    node_rank: Any
    headless: bool | None
    data_parallel_size_local: Any
    data_parallel_rank: Any
    data_parallel_start_rank: Any
    data_parallel_hybrid_lb: bool | None
    data_parallel_external_lb: bool | None
    data_parallel_multi_port_external_lb: bool | None
    decode_context_parallel_size: Any
    prefill_context_parallel_size: Any
    enable_elastic_ep: bool | None
    enable_eplb: bool | None
    enable_dbo: bool | None
    ubatch_size: Any
    enable_fault_tolerance: bool | None
    offload_group_size: Any
    kv_transfer_config: Any
    kv_events_config: Any
    ec_transfer_config: Any
    tokens_only: bool | None
    weight_transfer_config: Any
    diffusion_config: Any
    aux_output_config: Any
    enable_mm_embeds: bool | None
    media_io_kwargs: Any
    mm_encoder_only: bool | None
    default_mm_loras: Any
    enable_prompt_adapter: bool | None
    prompt_adapters: Any
    enable_prompt_embeds: bool | None
    middleware: Any
    logits_processors: Any
    tool_parser_plugin: Any
    reasoning_parser_plugin: Any
    io_processor_plugin: Any
    scheduler_cls: Any
    worker_cls: Any
    worker_extension_cls: Any
    model_class_overrides: Any
    additional_config: Any
    config_format: Any
    long_lora_scaling_factors: Any
    kv_cache_dtype_skip_layers: Any
    per_request_spec_decode_metrics: Any
    enable_trace_replay: bool | None
    tool_server: Any
    watermark_config: Any
    grpc: bool | None
    grpc_port: Any
