#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/files.h"
#include "bindings/bindings.h"
#include "bindings/waiting.h"
#include "checkpoint/model_source.h"
#include "engine/loading/model_files.h"
#include "engine/loading/served_config.h"
#include "options/decisive_options.h"
#include "prompts/prompt_file.h"

// What `outrider train-draft` reads.
namespace outrider::python {
namespace {

PromptSet read_prompts(const std::vector<std::filesystem::path>& paths) {
  return interruptibly([paths] { return read_prompt_files(paths); });
}

nb::list warnings_of(const PromptSet& set) {
  nb::list warnings;
  for (const std::string& warning : set.warnings)
    warnings.append(nb::bytes(warning.data(), warning.size()).attr("decode")("utf-8", "replace"));
  return warnings;
}

std::filesystem::path find_folder(const std::string& name, const std::string& revision, const std::string& download_dir,
                                  const std::string& token) {
  return interruptibly([=] { return ModelSource(name, {revision, download_dir, token}).folder(); });
}

std::filesystem::path fetch_weights(const std::string& name, const std::string& download_dir,
                                    const std::string& token) {
  return interruptibly([=] {
    const ModelSource source(name, {.download_dir = download_dir, .token = token});
    source.fetch_weights(WeightFormat::kAuto);
    return source.folder();
  });
}

// The options that change answers, and the hashes of the files, each by its flag.
auto identify_model(const EngineOptions& options) {
  return interruptibly([options] {
    const ModelFiles model = fetch_model_files(options);
    std::pair identity{decisive_options({.engine = options}), std::map<std::string, std::uint64_t>()};
    if (model.rope_length > 0) identity.first.emplace("max-model-len", std::to_string(model.rope_length));
    for (const auto& [flag, files] : model.by_flag) identity.second.emplace(flag, hash_contents(files));
    return identity;
  });
}

std::uint64_t hash_checkpoint(const std::string& name, const EngineOptions& options, bool is_adapter) {
  return interruptibly([=] {
    return hash_contents(fetch_checkpoint_files(name, {.download_dir = options.download_dir, .token = options.hf_token},
                                                is_adapter ? WeightRole::kAdapter : WeightRole::kModel));
  });
}

// Zero if the model's logits have none.
double read_logit_cap(const std::filesystem::path& folder, const std::string& overrides) {
  EngineOptions options;
  options.hf_overrides = overrides;
  return read_served_config(folder, options).settings.number("final_logit_softcapping").value_or(0);
}

}  // namespace

void bind_training(nb::module_& module) {
  nb::class_<PromptSet>(module, "PromptSet")
      .def("__len__", [](const PromptSet& set) { return set.prompts.size(); })
      .def("__getitem__", [](const PromptSet& set, std::size_t index) { return set.prompts.at(index); })
      .def_prop_ro("warnings", warnings_of);
  module.def("read_prompt_files", read_prompts);
  module.def("uses_host_memory", [](const Model& model) { return model.engine->info().uses_host_memory; });
  module.def("read_logit_cap", read_logit_cap);
  module.def("identify_model", identify_model);
  module.def("hash_checkpoint", hash_checkpoint);
  module.def("read_text_file",
             [](const std::filesystem::path& path) { return interruptibly([path] { return read_text_file(path); }); });
  module.def("find_folder", find_folder);
  module.def("fetch_weights", fetch_weights);
}

}  // namespace outrider::python
