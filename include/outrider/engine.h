#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "outrider/adapter.h"
#include "outrider/chat_template.h"
#include "outrider/options.h"
#include "outrider/output.h"
#include "outrider/request.h"
#include "outrider/tokenizer.h"

namespace outrider {

// What the engine settled on at start.
struct EngineInfo {
  std::string architecture;
  std::string dtype;
  std::string kernels;
  std::string speculation;  // The method in force, or "none".
  int threads = 0;
  int max_model_len = 0;
  int vocab_size = 0;  // The ids that a prompt may hold.
  int max_loras = 0;   // Zero if LoRA is off.
  int block_size = 0;
  int cache_blocks = 0;
  std::int64_t cache_bytes = 0;
  int recurrent_states = 0;
  std::int64_t recurrent_bytes = 0;  // Their part of the cache.
  std::int64_t weight_bytes = 0;
  std::int64_t step_weight_bytes = 0;  // Those that every step reads.
  // Neutral values, overlaid with the model's generation_config.json and the overrides. `max_tokens` is set only if
  // those name max_new_tokens, and is then a fallback for requests that give none.
  SamplingParams default_params;
  std::optional<int> max_tokens_cap;  // From --override-generation-config. The engine applies it.
  std::string float_dtype;            // Of what is not quantized.
  std::string cache_dtype;
  bool has_tokenizer = true;                // Without one, prompts must be ids and replies have no text.
  std::int64_t draft_bytes = 0;             // The draft's part of `weight_bytes`.
  std::int64_t adapter_bytes = 0;           // The room for adapters.
  std::int64_t host_memory_bytes = 0;       // The most that the process may have.
  std::int64_t available_memory_bytes = 0;  // Before anything was loaded.
  int hidden_size = 0;
  int layers = 0;
  int ranks = 1;                       // Of one replica, whose sizes these all are.
  bool uses_host_memory = true;        // Otherwise the two figures for the host's memory are the devices'.
  std::optional<PoolingInfo> pooling;  // If given, it takes only requests that have `pooling`.
  int stages = 1;
  int replicas = 1;
  std::string placement;  // Which layers are in which stage, and which experts on the host. Empty if all are together.
  int experts_per_token = 0;
  std::int64_t offloaded_bytes = 0;  // The part of `weight_bytes` that is on the host instead.
};

// Gauges as of the last step, and counters since the start.
struct EngineStats {
  int running = 0;
  int waiting = 0;
  std::vector<std::string> running_adapters;
  std::vector<std::string> waiting_adapters;
  bool is_sleeping = false;
  double cache_usage = 0;  // From 0 to 1. Blocks that only the prefix cache holds count as free.
  std::int64_t prompt_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t preemptions = 0;
  std::int64_t prefix_cache_queries = 0;  // In tokens, like the hits.
  std::int64_t prefix_cache_hits = 0;
  std::int64_t steps = 0;
  std::int64_t barriers = 0;  // Points at which the threads waited for one another.
  double step_seconds = 0;
  double parallel_seconds = 0;  // The part of that in which all threads had work.
  std::int64_t drafts = 0;
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
  std::vector<std::int64_t> accepted_tokens_by_position;
  std::int64_t encoded_image_tokens = 0;  // That the vision tower has computed.
  std::int64_t image_cache_queries = 0;   // Of the processor cache, in images.
  std::int64_t image_cache_hits = 0;
  // Tokens that were sought in the cache's second tier, and those of the hits that came from it.
  std::int64_t offload_queries = 0;
  std::int64_t host_hits = 0;
  std::int64_t disk_hits = 0;
};

class ImageProcessor;

// Called on a thread of the engine's, for one request at a time, so it must only hand the delta over: no blocking, no
// throwing.
using OutputSink = std::function<void(OutputDelta)>;

// A model and the thread that runs it. Every method is safe to call from any thread, and none waits for a step
// unless it says so.
class Engine {
 public:
  // Downloads and loads the model. Throws Error, with the cause and the remedy, if it cannot be served.
  explicit Engine(const EngineOptions& options);
  // Makes the same checks and choices, but neither downloads nor loads weights. Such an engine tells its `info`, checks
  // requests and adapters, and throws Error if it is asked to run.
  struct PlanOnly {};
  Engine(const EngineOptions& options, PlanOnly);
  // Unfinished requests end with FinishReason::kAbort.
  ~Engine();

  const EngineInfo& info() const;
  const Tokenizer& tokenizer() const;
  const ChatTemplate& chat_template() const;
  // Null unless it reads images.
  const ImageProcessor* image_processor() const;

  // Fetches an adapter and checks it against the model, without delaying any request. Its weights are read now, or else
  // when a request first needs them. Throws Error with the cause.
  std::shared_ptr<Adapter> open_adapter(const AdapterSource& source, bool load_now);

  // Throws InvalidRequest if `submit` would: for a value out of range, an unknown id or a prompt that does not fit.
  // Both compile a structured output's grammar, on the caller's thread, unless it is cached.
  void validate(const Request& request) const;
  // Whether they would find nothing to compile.
  bool is_compiled(const Request& request) const;
  RequestId submit(Request request, OutputSink sink);
  // Unfinished samples end with FinishReason::kAbort. Does nothing for a request that has ended.
  void abort(RequestId id);
  // Later requests reuse no prompt that was computed before. Running ones are not disturbed.
  void reset_prefix_cache();

  // Later requests wait for `resume`. It returns once the earlier ones are aborted, have ended, or stand still.
  enum class PauseMode : std::uint8_t { kAbort, kWait, kKeep };
  void pause(PauseMode mode);
  void resume();
  bool is_paused() const;

  // These three wait for their work. Requests that have begun keep their tokens and are computed again, but for beam
  // searches, which are aborted. The first frees the weights and the cache, and requests then wait for one of the
  // others.
  void sleep(PauseMode mode = PauseMode::kKeep);
  void wake_up();
  // `folder` has other weights for the same config. If it throws Error, the old ones are kept.
  void update_weights(const std::string& folder);
  bool is_sleeping() const;

  // A row of `hidden_size` for each token, with the quantization and the adapter (which may be null) that requests get.
  // This waits for the step in progress, and delays the next.
  enum class TokenMatrix : std::uint8_t { kEmbedding, kHead };
  std::vector<float> read_matrix(TokenMatrix matrix, const std::shared_ptr<Adapter>& adapter);

  EngineStats stats() const;
  // False while there is work and the model has made no progress on it for a minute.
  bool healthy() const;
  // The bytes a second that the engine's threads can read, measured now. It waits for the step in progress, and needs
  // an idle machine.
  double measure_bandwidth() const;
  // `observer` gets the number of tokens in each step, on the engine's thread.
  void on_step(std::function<void(int tokens)> observer);
  // `observer` gets the reason once a rank or a GPU is lost for good, or hangs. By then every request has ended with
  // that error, as later ones will.
  void on_failure(std::function<void(const std::string& reason)> observer);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// In a process that mpirun started as any rank but the first: works for the first until that ends, and then exits. In
// any other it returns at once. Engine's constructor calls it, so call it only to leave out what comes before that.
void serve_if_secondary_rank(const EngineOptions& options);

// The release, such as "0.1.0".
const char* version();

}  // namespace outrider
