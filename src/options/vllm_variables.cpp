#include "options/vllm_variables.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/environment_number.h"
#include "base/error.h"
#include "base/host.h"
#include "base/lower_case.h"
#include "options/split.h"
#include "options/values.h"

namespace outrider {
namespace {

using Neutral = RefusedVariable::Neutral;

constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();

constexpr std::string_view kIgnoredVariables =
    // What they ask for always holds.
    "BATCH_INVARIANT ENABLE_RESPONSES_API_STORE RAISE_ON_LOGIT_NANS NO_USAGE_STATS DO_NOT_TRACK "
    // Building vLLM, and its own folders and tests.
    "BUILD_* IMAGE_TAG DOCKER_BUILD_CONTEXT MAIN_CUDA_VERSION USE_PRECOMPILED* SKIP_*VERSION_SUFFIX CACHE_ROOT "
    "CONFIG_ROOT ASSETS_CACHE* TEST_* USAGE_* INSTANCE_ID "
    // PyTorch and its compiler.
    "*COMPILE_CACHE* COMPILE_ON_ONE_RANK USE_*_COMPILE *_AOT_* *CUDAGRAPH* DYNAMO_* ENABLE_INDUCTOR_* "
    "ENABLE_PREGRAD_PASSES USE_BYTECODE_HOOK USE_LAYERNAME USE_HW_AGNOSTIC FLOAT32_MATMUL_PRECISION "
    // Choices of kernels.
    "ATTENTION_BACKEND FLASH_ATTN_* *FLASHINFER* *TRITON* *TRTLLM* *GEMM* *MARLIN* HUMMING_* MLA_* MOE_* *FUSED_M* "
    "DISABLED_KERNELS TUNED_CONFIG_FOLDER USE_CUDNN_PREFILL USE_OINK_OPS ENABLE_HPC_OPS USE_LOCALITY_DOMAINS "
    "V1_USE_PREFILL_DECODE_ATTENTION *SHARED_EXPERT* *_EMULATION* QUARK_EMU_MEM_OPT *FP4_* FP8_MOE_REQUANT_ACT "
    "LORA_DISABLE_PDL LORA_ENABLE_DUAL_STREAM KV_CACHE_LAYOUT REPLICATE_EMBED RESIDUAL_SP_MIN_TOKENS "
    // Other devices, and vLLM's use of CPUs and of CUDA.
    "ROCM_* USE_AITER_* XPU_* XLA_* TPU_* *HPU_* OPENVINO_* ZENTORCH_* CPU_ATTN_SPLIT_KV CPU_CI_ENV CPU_INT4_W4A8 "
    "CPU_MOE_PREPACK CPU_SGL_KERNEL CPU_OMP_THREADS_BIND CPU_NUM_OF_RESERVED_CPU CUDA* ENABLE_CUDA_COMPATIBILITY "
    "CONFIDENTIAL_COMPUTE WSL2_ENABLE_PIN_MEMORY "
    // vLLM's engines, processes and ports.
    "USE_V1 USE_V2_MODEL_RUNNER ENABLE_V1_MULTIPROCESSING V1_OUTPUT_PROC_CHUNK_SIZE WORKER_* RPC_* MQ_* MSGPACK_* "
    "PORT HOST_IP LOOPBACK_IP *RAY* *RUST_* *NCCL* ALLREDUCE_* SKIP_P2P_CHECK *NIC_* DISTRIBUTED_USE_SPLIT_GROUP "
    "ENGINE_READY_TIMEOUT_S KEEP_ALIVE_ON_ENGINE_DEATH SLEEP_WHEN_IDLE USE_SPINLOOP_EXT ENABLE_STARTUP_PLAN "
    "PROCESS_NAME_PREFIX ALLOW_INSECURE_SERIALIZATION DISABLE_REQUEST_ID_RANDOMIZATION FASTSAFETENSORS_QUEUE_SIZE "
    "USE_FASTOKENS FLAT_LOGPROBS LOGITS_PROCESSOR_THREADS PREFIX_CACHE_RETENTION_INTERVAL ADAPTIVE_VERIFICATION_* "
    "ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE "
    // The budgets of vLLM's template and grammar engines. Those here have their own.
    "CHAT_TEMPLATE_FUEL CHAT_TEMPLATE_RENDER_TIMEOUT REGEX_COMPILATION_TIMEOUT_S TOOL_PARSE_REGEX_TIMEOUT_SECONDS "
    "XGRAMMAR_CACHE_MB *OUTLINES_CACHE "
    // Settings of features whose switches are refused.
    "DP_MASTER_* DP_RANK_LOCAL *_DP_* PP_TRANSPORT *DCP_* DBO_* ELASTIC_EP_* ALL2ALL_BACKEND DEEPEP* MORI* MOONCAKE_* "
    "NIXL_* "
    "P2P_* EC_* KV_EVENTS_* *KV_OFFLOAD* WEIGHT_OFFLOADING_* RELOAD_MODE "
    // Settings of other model families, and of images and audio.
    "KIMI_* COHERE2_* DSV41_* SPARSE_INDEXER_* GDN_* SSM_* ENABLE_FLA_* BEAM_ALWAYS_CONSTRAIN_OUTPUT *MEDIA_* "
    "*AUDIO_* VIDEO_* IMAGE_FETCH_TIMEOUT MAX_IMAGE_PIXELS MAX_EMBED_DECODE_BYTES MM_* OBJECT_STORAGE_* "
    // Logs, metrics and profiles.
    "CONFIGURE_LOGGING LOGGING_* LOG_* REQUEST_BODY_LOG_LEVEL DISABLE_LOG_LOGO NO_DEPRECATION_WARNING *DEBUG* "
    "RINGBUFFER_WARNING_INTERVAL TRACE_FUNCTION *PROFIL* GPU_SYNC_CHECK COMPUTE_NANS_IN_LOGITS";

std::string stripped(std::string text) {
  constexpr const char* kSpace = " \t\n\v\f\r";
  text.erase(text.find_last_not_of(kSpace) + 1);
  return text.erase(0, text.find_first_not_of(kSpace));
}

// As Python's int() reads it.
std::optional<std::int64_t> python_integer(const std::string& text) { return parse_integer(stripped(text)); }

Json as_text(const char* /*name*/, const std::string& text) { return text; }
Json as_word(const char* /*name*/, const std::string& text) { return lower_case(stripped(text)); }

// To vLLM any other word is off, even "yes".
Json as_one_or_true(const char* name, const std::string& text) {
  const Json word = as_word(name, text);
  return word == "1" || word == "true";
}

// vLLM fails on anything but an integer, so a word can mean what it says.
Json as_not_zero(const char* name, const std::string& text) {
  const std::optional<std::int64_t> number = python_integer(text);
  return number ? *number != 0 : to_boolean(stripped(text), name);
}

// Python's logging has two names for these.
Json as_level(const char* name, const std::string& text) {
  const Json word = as_word(name, text);
  return word == "warn" ? Json("warning") : word == "fatal" ? Json("critical") : word;
}

Json as_gibibytes(const char* name, const std::string& text) {
  double gibibytes = 0;
  store({.field = &gibibytes, .min = 0, .max = 1 << 20}, stripped(text), name);
  return gibibytes;
}

Json as_seconds(const char* name, const std::string& /*text*/) { return environment_number(name).value_or(0); }

Neutral only_unset() {
  return {"", [](const char* /*name*/, const std::string& /*text*/) { return false; }};
}

Neutral switched(bool on, Json (*read)(const char*, const std::string&)) {
  return {on ? "1" : "0", [=](const char* name, const std::string& text) { return read(name, text) == Json(on); }};
}

Neutral between(std::int64_t least, std::int64_t most) {
  return {least == most      ? fmt::to_string(least)
          : most == kNoLimit ? fmt::format("at least {}", least)
                             : fmt::format("between {} and {}", least, most),
          [=](const char* /*name*/, const std::string& text) {
            const std::optional<std::int64_t> number = python_integer(text);
            return number && *number >= least && *number <= most;
          }};
}

// Where a number up to zero lifts the limit.
Neutral or_lifted(const Neutral& limit) {
  return {"0 or " + limit.description, [=](const char* name, const std::string& text) {
            return python_integer(text).value_or(1) <= 0 || limit.holds(name, text);
          }};
}

// Any of the words, or several with commas between them.
Neutral among(const std::vector<std::string_view>& words) {
  return {fmt::to_string(fmt::join(words, " or ")), [=](const char* /*name*/, const std::string& text) {
            const std::string list = lower_case(text);
            return std::ranges::all_of(split_at(list, ','), [&](std::string_view item) {
              return item.empty() || std::ranges::find(words, item) != words.end();
            });
          }};
}

}  // namespace

const std::vector<HonouredVariable>& honoured_variables() {
  static const std::vector<HonouredVariable> variables{
      {"VLLM_MODEL_REDIRECT_PATH", as_text,
       "A file that maps models' names to folders or other Hub ids: a JSON object, or a name and its target on each "
       "line. Requests still give the first name."},
      {"VLLM_USE_MODELSCOPE", as_one_or_true,
       "Nothing comes from the Hugging Face Hub. Folders are served, and an id is refused, because Outrider does not "
       "download from ModelScope."},
      {"VLLM_TARGET_DEVICE", as_word, "With cpu, the default of --device."},
      {"VLLM_CPU_KVCACHE_SPACE", as_gibibytes, "--kv-cache-memory-bytes, in GiB."},
      {"VLLM_ALLOW_LONG_MAX_MODEL_LEN", as_one_or_true, "Lets --max-model-len exceed the model's context."},
      {"VLLM_PP_LAYER_PARTITION", as_text, "--pipeline-layer-partition."},
      {"VLLM_API_KEY", as_text, "--api-key."},
      {"VLLM_SERVER_DEV_MODE", as_not_zero, "--dev-mode."},
      {"VLLM_ALLOW_RUNTIME_LORA_UPDATING", as_one_or_true, "--allow-runtime-lora-updating."},
      {"VLLM_LORA_RESOLVER_CACHE_DIR", as_text,
       "--lora-resolver-cache-dir, unless VLLM_PLUGINS is set and lacks lora_filesystem_resolver."},
      {"VLLM_LOGGING_LEVEL", as_level, "--log-level."},
      {"VLLM_HTTP_TIMEOUT_KEEP_ALIVE", as_seconds, "The seconds that a connection may be idle between requests."},
      {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", as_seconds,
       "The seconds without progress after which an engine is stuck."},
      {"VLLM_ENGINE_ITERATION_TIMEOUT_S", as_seconds, "Its older name."},
  };
  return variables;
}

const std::vector<RefusedVariable>& refused_variables() {
  constexpr std::string_view kLimits = "changing the limits on a request";
  constexpr std::string_view kQuantization = "other quantization settings than the checkpoint's and --quantization";
  constexpr std::string_view kServerTools = "tools that the server runs";
  constexpr std::string_view kHarmony = "changing the system message of gpt-oss";
  static const std::vector<RefusedVariable> variables{
      // A limit passes if it was raised from vLLM's default, and no further than requests may go here anyway.
      {"VLLM_MAX_N_SEQUENCES", between(16384, 16384), kLimits},
      {"VLLM_MAX_COMPLETION_PROMPTS", between(1024, 32768), kLimits},
      {"VLLM_MAX_STOP_STRINGS", between(4, 1024), kLimits},
      {"VLLM_MAX_STOP_TOKEN_IDS", between(128, kNoLimit), kLimits},
      {"VLLM_MAX_NUM_BAD_WORDS", between(128, 4096), kLimits},
      {"VLLM_MAX_BAD_WORDS_TOTAL_TOKENS", between(1024, kNoLimit), kLimits},
      {"VLLM_MAX_TOKENIZE_TOKENS", or_lifted(between(131072, kNoLimit)), kLimits},
      {"VLLM_HTTP_MAX_REQUEST_BODY_SIZE", between(32 << 20, 32 << 20), kLimits},
      {"VLLM_PLUGINS", among({"lora_filesystem_resolver", "lora_hf_hub_resolver"}), "Python plugins"},
      {"VLLM_LORA_RESOLVER_HF_REPO_LIST", only_unset(), "searching the Hub for the adapter that a request names"},
      {"VLLM_SKIP_MODEL_NAME_VALIDATION", switched(false, as_one_or_true),
       "answering to other names than those of --served-model-name"},
      {"VLLM_CI_USE_S3", switched(false, as_one_or_true), "models in S3"},
      {"VLLM_DP_SIZE", between(1, 1), "replicas that are started apart"},
      {"VLLM_DP_RANK", between(0, 0), "replicas that are started apart"},
      {"VLLM_STRICT_QUANT_SCHEME", switched(false, as_not_zero), kQuantization},
      {"VLLM_FP8_MOE_REQUANT", among({"none"}), kQuantization},
      {"VLLM_MARLIN_INPUT_DTYPE", only_unset(), kQuantization},
      {"VLLM_HUMMING_ONLINE_QUANT_CONFIG", only_unset(), kQuantization},
      {"VLLM_HUMMING_INPUT_QUANT_CONFIG", only_unset(), kQuantization},
      {"VLLM_OPENVINO_ENABLE_QUANTIZED_WEIGHTS", only_unset(), kQuantization},
      {"VLLM_OPENVINO_CPU_KV_CACHE_PRECISION", only_unset(), kQuantization},
      {"VLLM_MOE_ROUTING_SIMULATION_STRATEGY", only_unset(), "made-up routing of experts"},
      {"VLLM_ENFORCE_STRICT_TOOL_CALLING", switched(true, as_one_or_true), "leaving strict tools unchecked"},
      {"VLLM_GPT_OSS_HARMONY_SYSTEM_INSTRUCTIONS", switched(false, as_not_zero), kHarmony},
      {"VLLM_SYSTEM_START_DATE", only_unset(), kHarmony},
      {"VLLM_GPT_OSS_SYSTEM_TOOL_MCP_LABELS", only_unset(), kServerTools},
      {"VLLM_GPT_OSS_USE_CONTAINER_TOOL", switched(false, as_not_zero), kServerTools},
      {"VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT", switched(false, as_not_zero), kServerTools},
      {"VLLM_TOOL_JSON_ERROR_AUTOMATIC_RETRY", switched(false, as_not_zero), kServerTools},
      {"VLLM_ENABLE_COHERE_API", switched(false, as_not_zero), "Cohere's API"},
  };
  return variables;
}

std::vector<std::string_view> ignored_variables() { return split_at(kIgnoredVariables, ' '); }

std::optional<Json> read_variable(const char* name) {
  const std::optional<std::string> text = environment(name);
  if (!text) return std::nullopt;
  for (const HonouredVariable& variable : honoured_variables()) {
    if (std::string_view(variable.name) == name) return variable.read(name, *text);
  }
  return Json(*text);
}

}  // namespace outrider
