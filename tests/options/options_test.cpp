#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/files.h"
#include "base/parse_json.h"
#include "options/help.h"
#include "outrider/error.h"
#include "outrider/option_table.h"

namespace outrider {
namespace {

using Words = std::vector<std::string>;

Configuration parse(const Words& words) { return parse_flags(words); }

testing::AssertionResult fails_with(const Words& words, std::string_view part) {
  try {
    parse(words);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

class Options : public testing::Test {
 protected:
  void SetUp() override { clear_environment(); }

  void TearDown() override {
    clear_environment();
    std::filesystem::remove(path_);
  }

  std::string config_file(std::string_view yaml) const {
    std::ofstream(path_) << yaml;
    return path_;
  }

 private:
  static void clear_environment() {
    for (const char* name : {"VLLM_API_KEY", "VLLM_LOGGING_LEVEL", "VLLM_CPU_KVCACHE_SPACE"}) unsetenv(name);
  }

  std::string path_ = testing::TempDir() + "outrider-" + std::to_string(getpid()) + ".yaml";
};

TEST_F(Options, TheModelIsPositionalOrAFlag) {
  EXPECT_EQ(parse({"a/b", "--port", "1"}).engine.model, "a/b");
  EXPECT_EQ(parse({"--enforce-eager", "a/b"}).engine.model, "a/b");
  EXPECT_EQ(parse({"--model", "a/b"}).engine.model, "a/b");
  EXPECT_TRUE(fails_with({"a/b", "c/d"}, "'c/d'"));
}

TEST_F(Options, UnderscoresAndEqualsSigns) {
  const Configuration config = parse({"--max_num_seqs=7", "--chat_template={{ a_b }}=c", "--max-logprobs", "-1"});
  EXPECT_EQ(config.engine.max_num_seqs, 7);
  EXPECT_EQ(config.engine.chat_template, "{{ a_b }}=c");
  EXPECT_EQ(config.engine.max_logprobs, -1);
}

TEST_F(Options, Switches) {
  EXPECT_FALSE(parse({"--no-enable-prefix-caching"}).engine.enable_prefix_caching);
  EXPECT_FALSE(parse({"--enable-chunked-prefill", "False"}).engine.enable_chunked_prefill);
  EXPECT_FALSE(parse({"--enable-chunked-prefill=false"}).engine.enable_chunked_prefill);
  EXPECT_TRUE(parse({"--no_enable_prefix_caching", "--enable-prefix-caching"}).engine.enable_prefix_caching);
  EXPECT_TRUE(fails_with({"--no-port"}, "unknown option --no-port"));
}

TEST_F(Options, Lists) {
  const ServerOptions server = parse({"m", "--served-model-name", "a", "b", "--api-key=k"}).server;
  EXPECT_EQ(server.served_model_names, (Words{"a", "b"}));
  EXPECT_EQ(server.api_keys, Words{"k"});
  EXPECT_TRUE(fails_with({"--api-key", ""}, "--api-key must not be empty"));
}

TEST_F(Options, CorsListsAreWordsOrJson) {
  const Words origins{"https://a", "https://b"};
  for (const Words& words : {Words{"--allowed-origins", "https://a", "https://b"},
                             Words{"--allowed-origins", R"(["https://a", "https://b"])"},
                             Words{R"(--allowed-origins=["https://a","https://b"])"},
                             Words{"--config", config_file(R"(allowed-origins: '["https://a", "https://b"]')")}}) {
    EXPECT_EQ(parse(words).server.allowed_origins, origins) << words.back();
  }
  EXPECT_TRUE(parse({"--allowed-methods", "[]"}).server.allowed_methods.empty());
  EXPECT_TRUE(fails_with({"--allowed-headers", "[a]"}, "--allowed-headers is not valid JSON"));
  EXPECT_EQ(parse({"--api-key", "[a]"}).server.api_keys, Words{"[a]"});
}

TEST_F(Options, NoneKeepsTheDefault) {
  const Configuration config =
      parse({"--revision", "None", "--block-size=None", "--hf-overrides", "None", "--api-key=None", "--hf-token"});
  EXPECT_EQ(config.engine.revision, "");
  EXPECT_EQ(config.engine.block_size, EngineOptions().block_size);
  EXPECT_EQ(config.engine.hf_overrides, "");
  EXPECT_EQ(config.engine.hf_token, "");
  EXPECT_EQ(config.server.api_keys, Words{"None"});
}

TEST_F(Options, SynonymsAreReconciled) {
  EXPECT_EQ(parse({"--load-format", "fastsafetensors"}).engine.load_format, "safetensors");
  EXPECT_EQ(parse({"--kv-cache-dtype", "int8_per_token_head"}).engine.kv_cache_dtype, "int8");
  EXPECT_EQ(parse({"--max-num-active-seqs", "3", "--max-num-seqs", "9"}).engine.max_num_seqs, 3);
  EXPECT_EQ(parse({"--max-num-scheduled-tokens", "1k"}).engine.max_num_batched_tokens, 1000);
  EXPECT_EQ(parse({"--max-num-scheduled-tokens=9", "--max-num-batched-tokens=8"}).engine.max_num_batched_tokens, 8);
  EXPECT_TRUE(fails_with({"--fingerprint-mode", "custom"}, "--fingerprint-value"));
}

TEST_F(Options, EachKeyOfAJsonOptionHasItsOwnTreatment) {
  const Configuration config =
      parse({"--structured-outputs-config", R"({"backend": "guidance", "reasoning_parser": "qwen3"})",
             "--logging-config.log_level=ERROR", "-sc.method", "suffix"});
  EXPECT_EQ(config.server.reasoning_parser, "qwen3");
  EXPECT_EQ(config.log_level, "error");
  EXPECT_EQ(config.engine.speculation.method, "suffix");
  EXPECT_EQ(config.ignored, Words{"backend in --structured-outputs-config"});
  EXPECT_TRUE(
      fails_with({"--speculative-config", R"({"use_heterogeneous_vocab": true})"}, "use_heterogeneous_vocab in"));
}

TEST_F(Options, Sizes) {
  EXPECT_EQ(parse({"--max-model-len", "2k"}).engine.max_model_len, 2000);
  EXPECT_EQ(parse({"--max-model-len", "2K"}).engine.max_model_len, 2048);
  EXPECT_EQ(parse({"--max-model-len", "25.6k"}).engine.max_model_len, 25600);
  EXPECT_EQ(parse({"--max-model-len", "auto"}).engine.max_model_len, EngineOptions::kFitToCache);
  EXPECT_EQ(parse({"--kv-cache-memory-bytes", "8G"}).engine.kv_cache_memory_bytes, 8LL << 30);
  for (const char* bad : {"0", "-2", "8G", "k", "1x", "nank", "1e99k"}) {
    EXPECT_TRUE(fails_with({"--max-model-len", bad}, "--max-model-len must be")) << bad;
  }
}

TEST_F(Options, BadValuesNameTheFlag) {
  EXPECT_TRUE(fails_with({"--port", "65536"}, "--port must be at most 65535"));
  EXPECT_TRUE(fails_with({"--port", "--host", "h"}, "--port needs a value"));
  EXPECT_TRUE(fails_with({"--threads", "1.5"}, "--threads must be an integer"));
  EXPECT_TRUE(fails_with({"--gpu-memory-utilization", "nan"}, "--gpu-memory-utilization must be a number"));
  EXPECT_TRUE(fails_with({"--dtype", "int3"}, "one of auto, bfloat16"));
  EXPECT_TRUE(fails_with({"--hf-overrides", "{a"}, "--hf-overrides is not valid JSON"));
  EXPECT_TRUE(fails_with({"--hf-overrides", "[]"}, "--hf-overrides must be a JSON object"));
}

TEST_F(Options, MistypedNamesGetASuggestion) {
  EXPECT_TRUE(fails_with({"--max-modle-len", "1"}, "did you mean --max-model-len?"));
  EXPECT_TRUE(fails_with({"--served-model", "a"}, "did you mean --served-model-name?"));
  EXPECT_TRUE(fails_with({"--speculative-config", R"({"metod": 1})"}, "did you mean --speculative-config.method?"));
  EXPECT_TRUE(fails_with({"--speculative-config.metod", "1"}, "did you mean --speculative-config.method?"));
  EXPECT_TRUE(fails_with({"--zzzzzzzz"}, "--help"));
}

TEST_F(Options, DottedKeysMergeIntoJson) {
  const Words words{"--hf_overrides.a_b.c", "1",  "--hf-overrides", R"({"x": true})", "--hf-overrides.a_b.d=text",
                    "--hf-overrides.list+", "p,q"};
  EXPECT_EQ(parse(words).engine.hf_overrides, R"({"x":true,"a_b":{"c":1,"d":"text"},"list":["p","q"]})");
  EXPECT_EQ(parse({"--hf-overrides.n", "2K"}).engine.hf_overrides, R"({"n":2048})");
}

TEST_F(Options, EverySpellingOfSpeculationAgrees) {
  const std::vector<Words> spellings{
      {"--speculative-config", R"({"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_max": 8})"},
      {"--speculative-config.method=ngram", "--speculative_config.num_speculative_tokens=5",
       "--speculative-config.prompt_lookup_max=8"},
      {"--speculative-model", "[ngram]", "--num-speculative-tokens", "5", "--ngram-prompt-lookup-max", "8",
       "--use-v2-block-manager"},
      {"--config", config_file("speculative-config: {model: ngram, num_speculative_tokens: 5, prompt_lookup_max: 8}")}};
  for (const Words& words : spellings) {
    const SpeculationOptions speculation = parse(words).engine.speculation;
    EXPECT_EQ(speculation.method, "ngram") << words.front();
    EXPECT_EQ(speculation.model, "");
    EXPECT_EQ(speculation.num_speculative_tokens, 5);
    EXPECT_EQ(speculation.prompt_lookup_max, 8);
  }
  EXPECT_FALSE(parse({"--speculative-config", R"({"adaptive": false})"}).engine.speculation.adaptive);
  EXPECT_TRUE(fails_with({"--num-speculative-tokens", "0"}, "--num-speculative-tokens must be at least 1"));
}

TEST_F(Options, FlagsBeatTheFileWhichBeatsTheEnvironment) {
  setenv("VLLM_API_KEY", "from-variable", 1);
  setenv("VLLM_LOGGING_LEVEL", "WARNING", 1);
  setenv("VLLM_CPU_KVCACHE_SPACE", "3", 1);
  const std::string path = config_file(
      "model: from-file\nport: 1\nrevision: 1e5\napi_key: [a, b]\nenable-prefix-caching: false\nseed:\n"
      "speculative-model: draft\nhf-overrides: {a: {b: 1, c: '2', d: True}}\n");
  const Configuration config =
      parse({"--port", "2", "--speculative-config", R"({"method": "none"})", "--config", path});
  EXPECT_EQ(config.engine.model, "from-file");
  EXPECT_EQ(config.server.port, 2);
  EXPECT_EQ(config.engine.revision, "1e5");
  EXPECT_EQ(config.server.api_keys, (Words{"a", "b"}));
  EXPECT_FALSE(config.engine.enable_prefix_caching);
  EXPECT_FALSE(config.engine.seed.has_value());
  EXPECT_EQ(config.engine.speculation.model, "");
  EXPECT_EQ(config.engine.hf_overrides, R"({"a":{"b":1,"c":"2","d":true}})");
  EXPECT_EQ(config.log_level, "warning");
  EXPECT_EQ(config.engine.kv_cache_memory_bytes, 3LL << 30);
  EXPECT_EQ(parse({}).server.api_keys, Words{"from-variable"});
}

TEST_F(Options, AFileMayEndItsLinesInAnyWay) {
  for (const char* yaml : {"seed: 1\r\nport: 2\r\n", "seed: 1\rport: 2\r"}) {
    EXPECT_EQ(parse({"--config", config_file(yaml)}).server.port, 2);
  }
}

TEST_F(Options, NumbersAreSpelledAsInYamlAndPython) {
  const Configuration config =
      parse({"--config", config_file("max-model-len: 4_096\nport: +8_001\nrope-theta: 1_000_000.5\nrevision: 1_0\n"
                                     "hf-overrides: {a: 4_096, b: [-1_0, .5, 1_0.0], c: '1_0', d: 1_a, e: 007}\n")});
  EXPECT_EQ(config.engine.max_model_len, 4096);
  EXPECT_EQ(config.server.port, 8001);
  EXPECT_EQ(config.engine.rope_theta, 1000000.5);
  EXPECT_EQ(config.engine.revision, "1_0");
  EXPECT_EQ(config.engine.hf_overrides, R"({"a":4096,"b":[-10,0.5,10.0],"c":"1_0","d":"1_a","e":"007"})");
  EXPECT_EQ(parse({"--max-num-seqs", "1_024"}).engine.max_num_seqs, 1024);
  EXPECT_EQ(parse({"--hf-overrides.a", "4_096"}).engine.hf_overrides, R"({"a":4096})");
  for (const char* seed : {"_1", "1_", "1__0", "+-1", "++1"}) EXPECT_TRUE(fails_with({"--seed", seed}, "an integer"));
}

TEST_F(Options, BadFilesAndVariablesAreNamed) {
  EXPECT_TRUE(fails_with({"--config", "/no/such.yaml"}, "/no/such.yaml"));
  EXPECT_TRUE(fails_with({"--config", config_file("a: [")}, "is not valid YAML"));
  EXPECT_TRUE(fails_with({"--config", config_file("hf-overrides:\n\ta: 1\n\tb: 2")}, "not tabs"));
  EXPECT_TRUE(fails_with({"--config", config_file("port:\u00a01\nseed: 2")}, "non-breaking spaces"));
  EXPECT_TRUE(fails_with({"--config", config_file("- port")}, "must map the names of flags"));
  EXPECT_TRUE(fails_with({"--config", config_file("port: &a [*a]")}, "nested too deeply"));
  EXPECT_TRUE(fails_with({"--config", config_file("prot: 1")}, "did you mean --port?"));
  EXPECT_TRUE(fails_with({"--config", config_file("port: 1\n---\nseed: 2")}, "2 YAML documents"));
  EXPECT_TRUE(fails_with({"--config", config_file("config: other.yaml")}, "names another file"));
  setenv("VLLM_CPU_KVCACHE_SPACE", "lots", 1);
  EXPECT_TRUE(fails_with({}, "VLLM_CPU_KVCACHE_SPACE must be a number"));
}

TEST_F(Options, OneErrorNamesEveryMistakeOnce) {
  setenv("VLLM_LOGGING_LEVEL", "loud", 1);
  const std::string path = config_file("prot: 1\nenable-prompt-embeds: true\n");
  const Words words{"m",
                    "--zzzzzzzz",
                    "a",
                    "b",
                    "--config",
                    path,
                    "-dcp",
                    "2",
                    "--dtype",
                    "int3",
                    "--speculative-config",
                    R"({"metod": 1, "use_heterogeneous_vocab": true})",
                    "--config",
                    "/no/such.yaml",
                    "--port"};
  for (const std::string& part :
       Words{"10 things must change:\n", "--zzzzzzzz", path + ": unknown option --prot",
             path + ": --enable-prompt-embeds", "--decode-context-parallel-size is refused", "--dtype must be", "metod",
             "use_heterogeneous_vocab", "/no/such.yaml", "--port needs a value", "VLLM_LOGGING_LEVEL must be"}) {
    EXPECT_TRUE(fails_with(words, part)) << part;
  }
}

TEST_F(Options, HarmlessVllmFlagsAreListed) {
  const Configuration config = parse({"--swap-space", "4", "-O3", "-cc.level=3", "--trust-remote-code", "m"});
  EXPECT_EQ(config.engine.model, "m");
  EXPECT_EQ(config.ignored,
            (Words{"--swap-space", "--optimization-level", "--trust-remote-code", "--compilation-config"}));
}

TEST_F(Options, LackingFeaturesAreRefusedUnlessNeutral) {
  EXPECT_TRUE(
      parse({"-dcp", "1", "--offload-group-size=0", "--no-enable-prompt-embeds", "-q", "None"}).ignored.empty());
  EXPECT_TRUE(fails_with({"-dcp", "2"}, "--decode-context-parallel-size is refused"));
  EXPECT_TRUE(fails_with({"--enable-prompt-embeds"}, "prompt embeddings"));
  EXPECT_TRUE(fails_with({"--kv-transfer-config.kv_role", "both"}, "--kv-transfer-config is refused"));
}

TEST_F(Options, KeywordsAreTypedValuesUnderTheSameNames) {
  const Configuration config = parse_keywords(parse_json(
      R"({"model": "m", "speculative_model": "[ngram]", "num_speculative_tokens": 5, "max_model_len": null,
          "gpu_memory_utilization": 0.5, "enable_prefix_caching": false, "rope_scaling": {"factor": 2}})",
      "keywords"));
  EXPECT_EQ(config.engine.speculation.method, "ngram");
  EXPECT_EQ(config.engine.speculation.num_speculative_tokens, 5);
  EXPECT_FALSE(config.engine.max_model_len.has_value());
  EXPECT_EQ(config.engine.gpu_memory_utilization, 0.5);
  EXPECT_FALSE(config.engine.enable_prefix_caching);
  EXPECT_EQ(config.engine.rope_scaling, R"({"factor":2})");
}

TEST_F(Options, NoSpellingIsDeclaredTwice) {
  Configuration config;
  std::set<std::string_view> names;
  for (const OptionGroup& group : option_table(config)) {
    for (const Option& option : group.options) {
      EXPECT_TRUE(names.insert(option.name).second) << option.name;
      for (const std::string_view alias : option.aliases) EXPECT_TRUE(names.insert(alias).second) << alias;
    }
  }
}

TEST_F(Options, ThePageIsCurrent) {
  EXPECT_TRUE(read_file(OPTIONS_PAGE) == options_page()) << "run: outrider serve --help=markdown > docs/options.md";
}

}  // namespace
}  // namespace outrider
