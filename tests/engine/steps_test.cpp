// A seeded simulation of the engine's core with a step in flight, on a tiny model with made-up weights. Whatever
// arrives, stops, is aborted or is preempted, each reply must be the one that it gets alone, one step at a time.
#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/temporary_folder.h"
#include "engine/admission.h"
#include "engine/core.h"
#include "engine/loading/adapter_opener.h"
#include "engine/loading/engine_options.h"

namespace outrider {
namespace {

constexpr int kHidden = 32;
constexpr int kTokens = 24;
constexpr int kLongest = 96;
constexpr int kAdapters = 3;
constexpr std::size_t kRepeated = 7;

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  int below(int count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  template <typename T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[below(static_cast<int>(values.size()))];
  }

 private:
  std::mt19937 random_;
};

// Models and adapters of one seed.
class Files {
 public:
  enum class Kind : std::uint8_t { kPlain, kSliding, kRecurrent };

  Files(Dice& dice, Kind kind) {
    Json config{{"architectures", {"Qwen2ForCausalLM"}},
                {"model_type", "qwen2"},
                {"hidden_size", kHidden},
                {"intermediate_size", 48},
                {"num_attention_heads", 4},
                {"num_key_value_heads", 2},
                {"num_hidden_layers", 4},
                {"vocab_size", kTokens},
                {"eos_token_id", 0},
                {"max_position_embeddings", kLongest}};
    folder_.write("eagle/config.json", with(config, {{"num_hidden_layers", 1}}).dump());
    folder_.write("eagle3/config.json", with(config, {{"num_hidden_layers", 1}}).dump());
    folder_.write("medusa/config.json", R"({"medusa_num_heads": 4})");
    folder_.write("mlp_speculator/config.json", R"({"n_predict": 4})");
    if (kind == Kind::kRecurrent) {
      config = with(config, Json::parse(R"({
        "architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text", "head_dim": 8,
        "layer_types": ["full_attention", "linear_attention", "full_attention", "linear_attention"],
        "linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8})"));
    }
    folder_.write(
        "draft_model/config.json",
        with(config, {{"num_hidden_layers", kind == Kind::kRecurrent ? 4 : 2}, {"intermediate_size", 40}}).dump());
    if (kind == Kind::kSliding)
      config = with(config, {{"use_sliding_window", true}, {"sliding_window", 9}, {"max_window_layers", 2}});
    folder_.write("model/config.json", config.dump());
    for (int index = 0; index < kAdapters; ++index) write_adapter(dice, std::to_string(index));
  }

  std::string path(const std::string& name) const { return folder_.path() / name; }

 private:
  static Json with(Json config, const Json& changes) {
    config.update(changes);
    return config;
  }

  void write_adapter(Dice& dice, const std::string& name) const {
    folder_.write(name + "/adapter_config.json", R"({"peft_type": "LORA", "r": 1, "lora_alpha": 1})");
    constexpr int kBytes = kHidden * sizeof(float);
    const std::string module = fmt::format("base_model.model.model.layers.{}.self_attn.o_proj.", dice.pick({0, 2}));
    const std::string header =
        Json{{module + "lora_A.weight", {{"dtype", "F32"}, {"shape", {1, kHidden}}, {"data_offsets", {0, kBytes}}}},
             {module + "lora_B.weight",
              {{"dtype", "F32"}, {"shape", {kHidden, 1}}, {"data_offsets", {kBytes, 2 * kBytes}}}}}
            .dump();
    const std::uint64_t size = header.size();
    std::string file = std::string(reinterpret_cast<const char*>(&size), sizeof size) + header;
    for (int i = 0; i < 2 * kHidden; ++i) {
      const auto value = static_cast<float>(dice.below(9) - 4) / 8;
      file.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    folder_.write(name + "/adapter_model.safetensors", file);
  }

  TemporaryFolder folder_;
};

struct Call {
  Request request;
  int adapter = -1;
  std::vector<OutputDelta> replies;  // For each sample.
};

class SimulatedEngine {
 public:
  SimulatedEngine(const Files& files, const EngineOptions& options)
      : files_(files),
        loaded_(options, std::make_unique<Executor>(DeviceOptions{}, layout_of(options))),
        opener_(loaded_, options),
        admission_(loaded_, options) {
    loaded_.paging.most_recomputed = 7;  // So that trees and steps in flight cross many snapshots.
    core_.emplace(loaded_, loaded_.first(), options);
    for (int index = 0; index < kAdapters && options.lora.enabled; ++index) reopen_adapter(index);
  }

  ~SimulatedEngine() {
    core_.reset();
    loaded_.first().adapters.reset();
  }

  EngineCore& core() { return *core_; }

  // Running requests keep the version that they began with.
  void reopen_adapter(int index) {
    const std::string name = std::to_string(index);
    adapters_[index] = opener_.open({name, files_.path(name)}, false);
  }

  std::shared_ptr<Submission> submit(Call& call) {
    Request request = call.request;
    if (call.adapter >= 0) request.adapter = adapters_[call.adapter];
    call.replies.assign(request.params.n, {});
    auto sequences = admission_.admit(request, [&call](OutputDelta delta) {
      OutputDelta& reply = call.replies[delta.index];
      EXPECT_FALSE(reply.finish) << "a reply goes on after its end";
      reply.append(std::move(delta));
    });
    const std::shared_ptr<Submission> submission = sequences.front()->request;
    for (auto& sequence : sequences) core_->add(std::move(sequence));
    return submission;
  }

  void step() {
    const EngineCore::Outcome outcome = core_->step();
    if (outcome.is_blocked) std::this_thread::yield();
    for (Sequence* sequence : outcome.advanced) deliver(*sequence);
    for (const auto& sequence : outcome.ended) deliver(*sequence);
  }

  void end_aborted() {
    const auto is_aborted = [](const Sequence& sequence) { return sequence.request->aborted.load(); };
    for (const auto& sequence : core_->end(is_aborted, FinishReason::kAbort)) deliver(*sequence);
  }

  void finish() {
    while (core_->has_work()) step();
  }

 private:
  static void deliver(Sequence& sequence) {
    if (auto delta = sequence.reply.take()) sequence.request->sink(std::move(*delta));
  }

  const Files& files_;
  LoadedModel loaded_;
  AdapterOpener opener_;
  Admission admission_;
  std::shared_ptr<ServedAdapter> adapters_[kAdapters];
  std::optional<EngineCore> core_;
};

// Few tokens to choose from make drafts right often, and stops come at any depth of a tree.
Call make_call(Dice& dice) {
  Call call{.adapter = dice.one_in(2) ? dice.below(kAdapters) : -1};
  Request& request = call.request;
  const int shared = dice.pick({0, 16, 30});
  for (int i = dice.pick({1, 5, 17, 40}); i > 0; --i)
    request.prompt.push_back(std::ssize(request.prompt) < shared ? 1 : 1 + dice.below(3));
  request.priority = dice.pick({0, 0, 0, 1});
  SamplingParams& params = request.params;
  params = {.n = dice.pick({1, 1, 3}),
            .max_tokens = dice.pick({0, 1, 2, 9, 30, 56}),
            .seed = dice.below(1000),
            .temperature = dice.pick({0.0F, 0.05F, 1.0F}),
            .allowed_token_ids = {{1, 2, 3}},
            .logprobs = 1,
            .speculation = !dice.one_in(6)};
  if (params.temperature == 0) params.n = 1;
  if (params.max_tokens == 0 || dice.one_in(5)) params.prompt_logprobs = 0;
  if (dice.one_in(6)) request.hidden_states = {{2}, dice.below(20)};
  if (dice.one_in(3)) std::tie(params.repetition_penalty, params.frequency_penalty) = std::pair(1.3F, 0.02F);
  switch (dice.below(6)) {
    case 0:
      params.stop = {"<1><2><3>"};
      break;
    case 1:
      params.stop_token_ids = {3};
      params.min_tokens = std::min(*params.max_tokens, 6);
      break;
    case 2:
      params.allowed_token_ids.reset();
      params.structured_output = {StructuredOutput::Kind::kRegex, "(<[12]><[23]><1>){3,8}<7>"};
      break;
    case 3:
      params.bad_words = {"\x01\x02"};
      break;
    default:
      break;
  }
  return call;
}

void expect_reply(const OutputDelta& reply, const OutputDelta& alone) {
  ASSERT_TRUE(reply.finish);
  if (reply.finish->reason == FinishReason::kAbort) {
    ASSERT_LE(reply.tokens.size(), alone.tokens.size());
    EXPECT_TRUE(std::ranges::equal(reply.logprobs, std::span(alone.logprobs).first(reply.tokens.size())));
    return;
  }
  EXPECT_EQ(reply.finish->error, "");
  EXPECT_EQ(reply.finish->reason, alone.finish->reason);
  EXPECT_EQ(reply.tokens, alone.tokens);
  EXPECT_EQ(reply.text, alone.text);
  EXPECT_TRUE(reply.logprobs == alone.logprobs && reply.prompt_logprobs == alone.prompt_logprobs);
  EXPECT_TRUE(reply.hidden_states == alone.hidden_states);
}

EngineOptions hard_options(Dice& dice, EngineOptions options, const Files& files, const std::string& method) {
  options.block_size = dice.pick({1, 4, 16});
  options.num_gpu_blocks_override = dice.pick({kLongest, 2 * kLongest, 20 * kLongest}) / options.block_size;
  options.max_num_seqs = dice.pick({1, 3, 32, 32});
  if (dice.one_in(2)) options.max_num_batched_tokens = dice.pick({3, 20});
  options.long_prefill_token_threshold = dice.pick({0, 0, 1, 7});
  options.enable_prefix_caching = !dice.one_in(4);
  options.scheduling_policy = "priority";
  options.lora.max_loras = options.lora.max_cpu_loras = dice.pick({1, kAdapters});
  options.speculation = {.method = method, .num_speculative_tokens = dice.pick({1, 4}), .adaptive = dice.one_in(2)};
  if (method != "none" && method != "ngram") options.speculation.model = files.path(method);
  if (dice.one_in(2)) options.speculation.draft_tensor_parallel_size = 1;
  return options;
}

class WithAStepInFlight : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    log::set_level("error");
    setenv("OUTRIDER_FORCE_ASYNC", "1", 1);
  }
  void TearDown() override { unsetenv("OUTRIDER_FORCE_ASYNC"); }
};

TEST_P(WithAStepInFlight, EveryReplyIsTheOneThatItGetsAlone) {
  const int seeds = std::stoi(environment("OUTRIDER_TEST_SEEDS").value_or("12"));
  std::int64_t preemptions = 0;
  std::int64_t restored = 0;
  std::int64_t accepted = 0;
  std::int64_t drafted = 0;
  for (int seed = 0; seed < seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Files files(dice, static_cast<Files::Kind>(seed % 3));
    const EngineOptions plain{.model = files.path("model"),
                              .load_format = "dummy",
                              .dtype = "float32",
                              .num_gpu_blocks_override = 64,
                              .speculation = {.method = "none"},
                              .lora = {.enabled = true},
                              .enforce_eager = true,
                              .tensor_parallel_size = dice.pick({1, 1, 1, 2}),
                              .async_scheduling = false};
    EngineOptions options = hard_options(dice, plain, files, GetParam());
    options.async_scheduling = true;
    options.enforce_eager = dice.one_in(4);
    if (seed % 2 == 1) options.pipeline_parallel_size = dice.pick({2, 3, 4});
    if (seed % 4 < 2) {
      options.enable_prefix_caching = true;
      options.num_gpu_blocks_override = kLongest / options.block_size;
      options.kv_offloading_size = seed % 8 == 0 ? 2e-4 : 1e-2;
    }

    std::deque<Call> calls;
    SimulatedEngine engine(files, options);
    std::vector<std::shared_ptr<Submission>> submissions;
    while (calls.size() < 14) {
      submissions.push_back(engine.submit(calls.emplace_back(make_call(dice))));
      for (int steps = dice.pick({0, 1, 3, 12}); steps > 0 && engine.core().has_work(); --steps) {
        // An abort that is raised during a step is seen between its layers, or only after it.
        if (dice.one_in(12)) submissions[dice.below(static_cast<int>(submissions.size()))]->aborted = true;
        if (dice.one_in(2)) engine.end_aborted();
        if (dice.one_in(15)) engine.reopen_adapter(dice.below(kAdapters));
        engine.step();
      }
    }
    engine.finish();
    // Alone, no save is dropped, so the second round finds what the first has evicted.
    for (std::size_t i = 0; options.kv_offloading_size > 0 && i < 2 * kRepeated; ++i) {
      engine.submit(calls.emplace_back(calls[i % kRepeated]));
      engine.finish();
    }
    const EngineStats stats = engine.core().stats();
    EXPECT_EQ(stats.cache_usage, 0);
    preemptions += stats.preemptions;
    restored += stats.host_hits;
    accepted += stats.accepted_tokens;
    drafted += stats.draft_tokens;

    SimulatedEngine reference(files, plain);
    for (const Call& call : calls) {
      Call alone = call;
      alone.request.cache_salt = std::to_string(reinterpret_cast<std::uintptr_t>(&call));
      reference.submit(alone);
      reference.finish();
      for (std::size_t sample = 0; sample < call.replies.size(); ++sample)
        expect_reply(call.replies[sample], alone.replies[sample]);
    }
  }
  EXPECT_GT(preemptions, 0);
  EXPECT_GT(restored, 0);
  if (GetParam() == "none") return;
  EXPECT_GT(accepted, 0);
  EXPECT_GT(drafted, accepted);
}

TEST_F(WithAStepInFlight, AnAbandonedStepLeavesNothingInTheDraftsCache) {
  Dice dice(0);
  const Files files(dice, Files::Kind::kPlain);
  SimulatedEngine engine(files,
                         {.model = files.path("model"),
                          .load_format = "dummy",
                          .dtype = "float32",
                          .num_gpu_blocks_override = 64,
                          .speculation = {.model = files.path("model"), .num_speculative_tokens = 4, .adaptive = false},
                          .lora = {.enabled = true}});
  Call call{{.prompt = std::vector<TokenId>(50, 2), .params = {.max_tokens = 40, .seed = 1, .ignore_eos = true}}};
  engine.submit(call)->aborted = true;
  engine.finish();
  engine.submit(call);
  engine.finish();
  EXPECT_GT(engine.core().stats().draft_tokens, 20);
  EXPECT_EQ(engine.core().stats().accepted_tokens, engine.core().stats().draft_tokens);
}

TEST_F(WithAStepInFlight, ALayerAfterTheLastStateIsTappedForEveryRow) {
  Dice dice(0);
  const Files files(dice, Files::Kind::kPlain);
  const TemporaryFolder folder;
  folder.write("config.json", R"({
    "model_type": "nemotron_h", "hybrid_override_pattern": "*M--", "vocab_size": 24, "hidden_size": 32,
    "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8, "mamba_num_heads": 2,
    "mamba_head_dim": 8, "n_groups": 1, "ssm_state_size": 8, "max_position_embeddings": 64})");
  SimulatedEngine engine(files, {.model = folder.path(), .load_format = "dummy", .num_gpu_blocks_override = 16});
  Call alone{{.prompt = {1, 2, 3, 4, 5, 6}, .params = {.max_tokens = 1, .seed = 1}}};
  Call other = alone;
  alone.request.hidden_states = {{3}, 0};
  Call beside = alone;
  engine.submit(alone);
  engine.finish();
  engine.submit(other);
  engine.submit(beside);
  engine.finish();
  ASSERT_EQ(alone.replies.front().hidden_states.size(), 6 * 2 * kHidden);
  expect_reply(beside.replies.front(), alone.replies.front());
}

INSTANTIATE_TEST_SUITE_P(Proposers, WithAStepInFlight,
                         testing::Values("none", "ngram", "draft_model", "medusa", "mlp_speculator", "eagle", "eagle3"),
                         [](const auto& tested) { return tested.param; });

}  // namespace
}  // namespace outrider
