#include <fmt/core.h>
#include <malloc.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "bindings/bindings.h"
#include "bindings/mailbox.h"
#include "bindings/waiting.h"
#include "engine/truncation.h"

namespace outrider::python {
namespace {

// A child of fork() has the engine's memory but not its threads, so it may neither use it nor wait for it.
struct OwnedByProcess {
  pid_t owner = getpid();

  void operator()(Engine* engine) const {
    if (owner != getpid()) return;
    delete engine;
    malloc_trim(0);
  }
};

Engine& engine_of(const Model& model) {
  if (std::get_deleter<OwnedByProcess>(model.engine)->owner == getpid()) return *model.engine;
  throw std::runtime_error("this engine was made before the process forked; make a new one in the child");
}

Model open_model(const EngineOptions& options) {
  return interruptibly([options] { return Model{{new Engine(options), OwnedByProcess()}}; });
}

Model open_adapter(const Model& model, std::string name, std::string path, std::string speculative_model,
                   std::string draft_lora_path) {
  engine_of(model);
  return interruptibly(
      [engine = model.engine, source = AdapterSource{std::move(name), std::move(path), std::move(speculative_model),
                                                     std::move(draft_lora_path)}] {
        return Model{engine, engine->open_adapter(source, false)};
      });
}

Prepared prepare_encoded(const Model& model, const Request& encoded, const SamplingParams& params,
                         std::int64_t priority, std::string cache_salt, std::optional<int> kept) {
  Prepared prepared{model, {encoded.prompt, params, priority, std::move(cache_salt), model.adapter}};
  prepared.request.images = encoded.images;
  if (kept == -1) kept = room_for_prompt(model.engine->info().max_model_len, params.max_tokens);
  if (kept) truncate(prepared.request, *kept, true);
  const Engine& engine = engine_of(model);
  if (params.structured_output) {
    interruptibly([prepared] { prepared.model.engine->validate(prepared.request); });
  } else {
    engine.validate(prepared.request);
  }
  return prepared;
}

Prepared prepare(const Model& model, std::vector<TokenId> prompt, const SamplingParams& params, std::int64_t priority,
                 std::string cache_salt) {
  return prepare_encoded(model, {std::move(prompt)}, params, priority, std::move(cache_salt), {});
}

void ask_for_states(Prepared& prepared, std::vector<int> layers, int first_position) {
  prepared.request.hidden_states = StateRequest{std::move(layers), first_position};
}

nb::bytearray read_matrix(const Model& model, Engine::TokenMatrix matrix) {
  engine_of(model);
  return as_bytearray(interruptibly([model, matrix] { return model.engine->read_matrix(matrix, model.adapter); }));
}

RequestId submit(Prepared& prepared, const Inbox& inbox, std::uint64_t key, bool whole) {
  Engine& engine = engine_of(prepared.model);
  const auto sink = [mailbox = inbox.mailbox, key, whole](OutputDelta delta) {
    mailbox->put(key, std::move(delta), whole);
  };
  if (!prepared.request.params.structured_output) return engine.submit(std::move(prepared.request), sink);
  return without_gil([&] { return engine.submit(std::move(prepared.request), sink); });
}

nb::dict default_sampling(const Model& model) {
  const SamplingParams& params = model.engine->info().default_params;
  // Through the shortest text, so that 0.7 stays 0.7.
  const auto widened = [](float value) { return nb::float_(nb::str(fmt::format("{}", value).c_str())); };
  nb::dict defaults;
  defaults["temperature"] = widened(params.temperature);
  defaults["top_p"] = widened(params.top_p);
  defaults["top_k"] = params.top_k;
  defaults["min_p"] = widened(params.min_p);
  defaults["repetition_penalty"] = widened(params.repetition_penalty);
  if (params.max_tokens) defaults["max_tokens"] = *params.max_tokens;
  return defaults;
}

void bind_stats(nb::module_& module) {
  nb::class_<EngineStats>(module, "Stats")
      .def_ro("running", &EngineStats::running)
      .def_ro("waiting", &EngineStats::waiting)
      .def_ro("cache_usage", &EngineStats::cache_usage)
      .def_ro("prompt_tokens", &EngineStats::prompt_tokens)
      .def_ro("generated_tokens", &EngineStats::generated_tokens)
      .def_ro("encoded_image_tokens", &EngineStats::encoded_image_tokens)
      .def_ro("preemptions", &EngineStats::preemptions)
      .def_ro("prefix_cache_queries", &EngineStats::prefix_cache_queries)
      .def_ro("prefix_cache_hits", &EngineStats::prefix_cache_hits)
      .def_ro("drafts", &EngineStats::drafts)
      .def_ro("draft_tokens", &EngineStats::draft_tokens)
      .def_ro("accepted_tokens", &EngineStats::accepted_tokens)
      .def_ro("accepted_tokens_by_position", &EngineStats::accepted_tokens_by_position);
}

}  // namespace

void bind_engine(nb::module_& module, nb::class_<Model>& model) {
  bind_stats(module);
  nb::class_<Prepared>(module, "Prepared")
      .def("submit", submit)
      .def("ask_for_states", ask_for_states)
      .def_prop_ro("tokens", [](const Prepared& self) { return self.request.prompt; });
  module.def("open_model", open_model);
  model.def("open_adapter", open_adapter)
      .def("prepare", prepare)
      .def("prepare_encoded", prepare_encoded, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("default_sampling", default_sampling)
      .def("abort", [](const Model& self, RequestId id) { engine_of(self).abort(id); })
      .def("reset_prefix_cache", [](const Model& self) { engine_of(self).reset_prefix_cache(); })
      .def("sleep", [](const Model& self) { without_gil([&] { engine_of(self).sleep(); }); })
      .def("wake_up", [](const Model& self) { without_gil([&] { engine_of(self).wake_up(); }); })
      .def("is_sleeping", [](const Model& self) { return engine_of(self).is_sleeping(); })
      .def("update_weights",
           [](const Model& self, const std::string& folder) {
             without_gil([&] { engine_of(self).update_weights(folder); });
           })
      .def("stats", [](const Model& self) { return engine_of(self).stats(); })
      .def("healthy", [](const Model& self) { return engine_of(self).healthy(); })
      .def("read_embedding", [](const Model& self) { return read_matrix(self, Engine::TokenMatrix::kEmbedding); })
      .def("read_head", [](const Model& self) { return read_matrix(self, Engine::TokenMatrix::kHead); })
      .def_prop_ro("hidden_size", [](const Model& self) { return self.engine->info().hidden_size; })
      .def_prop_ro("layers", [](const Model& self) { return self.engine->info().layers; })
      .def_prop_ro("speculation", [](const Model& self) { return self.engine->info().speculation; })
      .def_prop_ro("threads", [](const Model& self) { return self.engine->info().threads; })
      .def_prop_ro("max_model_len", [](const Model& self) { return self.engine->info().max_model_len; })
      .def_prop_ro("vocab_size", [](const Model& self) { return self.engine->info().vocab_size; })
      .def_prop_ro("dtype", [](const Model& self) { return self.engine->info().dtype; })
      .def_prop_ro("has_lora", [](const Model& self) { return self.engine->info().max_loras > 0; });
}

}  // namespace outrider::python
