#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "outrider/json.h"
#include "outrider/options.h"

namespace outrider {

// Everything that shapes the HTTP server. The option table explains each member.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::vector<std::string> api_keys;
  std::vector<std::string> served_model_names;
  int max_num_queued_reqs = 32768;
  int shutdown_timeout = 25;

  std::vector<std::string> lora_modules;
  bool allow_runtime_lora_updating = false;
  std::string lora_resolver_cache_dir;

  std::string response_role = "assistant";
  std::string default_chat_template_kwargs;  // A JSON object.
  bool trust_request_chat_template = false;
  bool exclude_tools_when_tool_choice_none = false;
  bool enable_prompt_tokens_details = false;
  bool enable_force_include_usage = false;
  bool enable_request_id_headers = false;
  bool return_tokens_as_token_ids = false;

  bool enable_log_requests = false;
  bool disable_log_stats = false;
  bool disable_log_rejections = false;
  bool enable_log_outputs = false;
  std::optional<int> max_log_len;
  std::string otlp_traces_endpoint;

  bool enable_auto_tool_choice = false;
  std::string tool_call_parser;
  std::string reasoning_parser;
  bool enable_tokenizer_info_endpoint = false;
  bool dev_mode = false;
  bool enable_scale_out = false;
  bool return_sampling_mask = false;
  bool enable_return_routed_experts = false;

  std::string uds;
  std::string root_path;
  double sse_keep_alive_interval = 0;
  std::string ssl_keyfile;
  std::string ssl_certfile;
  std::string ssl_ca_certs;
  int ssl_cert_reqs = 0;
  std::string ssl_ciphers;
  bool enable_ssl_refresh = false;
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_methods{"*"};
  std::vector<std::string> allowed_headers{"*"};
  bool allow_credentials = false;

  std::string fingerprint_mode = "full";
  std::string fingerprint_value;

  std::optional<std::int64_t> max_num_queued_tokens;
  bool enable_per_request_metrics = false;
  std::string tool_strict_level = "auto";
  std::string anthropic_disabled_thinking_effort = "auto";
  std::string reasoning_start_str;
  std::string reasoning_end_str;
  bool is_reasoning_parser_chosen = false;  // From the model, and not by a flag.
};

struct Configuration {
  EngineOptions engine;
  ServerOptions server;
  std::string log_level = "info";
  std::vector<std::string> ignored;  // The vLLM options that were given and mean nothing here.
  bool dry_run = false;
  // These only lower two of the engine's limits, and parsing has applied them.
  std::optional<int> max_num_scheduled_tokens;
  std::optional<int> max_num_active_seqs;
  std::string tokenizer_mode = "auto";  // Parsing has made a chat template of it, if it names one.
};

// One option: a flag, a key of a --config file and a keyword.
struct Option {
  // Where the value goes. The member's type is the option's type, and its initial value is the default.
  using Field = std::variant<std::monostate, bool*, int*, double*, std::string*, std::optional<bool>*,
                             std::optional<int>*, std::optional<std::int64_t>*, std::optional<double>*,
                             std::optional<std::string>*, std::vector<std::string>*>;
  enum class Syntax : std::uint8_t {
    kValue,
    kSwitch,
    kList,
    kSize,
    kJson,
    kJsonList,       // Words, or one JSON list of them.
    kOptionalValue,  // Without a value, or with true or false, it keeps its default.
  };
  enum class Support : std::uint8_t { kImplemented, kIgnored, kRefused };
  static constexpr double kUnbounded = std::numeric_limits<double>::infinity();

  std::string_view name;  // With dashes. "a.b" is the key `b` of the JSON option `a`.
  Field field;
  std::string_view help;  // For a refused option, the feature that is lacking.
  Syntax syntax = Syntax::kValue;
  std::vector<std::string_view> choices;  // For a refused option, the neutral values that pass.
  double min = -kUnbounded;
  double max = kUnbounded;
  std::vector<std::string_view> aliases;
  const char* variable = nullptr;  // The environment variable that applies when the option is not given.
  Support support = Support::kImplemented;
};

struct OptionGroup {
  std::string_view title;
  std::vector<Option> options;
};

// Every option, with its field pointing into `config`.
std::vector<OptionGroup> option_table(Configuration& config);

// These throw Error naming the option at fault. Flags beat a --config file, which beats the environment.
Configuration parse_flags(std::span<const std::string> arguments);
Configuration parse_keywords(const Json& keywords);

}  // namespace outrider
