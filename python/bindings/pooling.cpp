#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/waiting.h"
#include "engine/pooling/pooling_prompts.h"

namespace outrider::python {
namespace {

// For one thread.
struct Prompts {
  Prompts(const Model& served, const std::string& task, std::optional<int> dimensions,
          std::optional<bool> use_activation, const PoolingText& text)
      : model(served),
        prompts(*served.engine,
                {.adapter = served.adapter, .pooling = {{read_pooling_task(task), dimensions, use_activation}}}, text) {
  }

  template <typename Make>
  Prepared prepare(std::string cache_salt, const Make& make) const {
    Request request = without_gil(make);
    request.cache_salt = std::move(cache_salt);
    model.engine->validate(request);
    return {model, std::move(request)};
  }

  Model model;
  PoolingPrompts prompts;
};

}  // namespace

void bind_pooling(nb::module_& module, nb::class_<Model>& model) {
  nb::class_<PoolingText>(module, "PoolingText")
      .def(nb::init())
      .def_rw("truncation", &PoolingText::truncation, nb::arg().none())
      .def_rw("keeps_end", &PoolingText::keeps_end)
      .def_rw("add_special_tokens", &PoolingText::add_special_tokens)
      .def_rw("prompt_name", &PoolingText::prompt_name, nb::arg().none())
      .def_rw("template_source", &PoolingText::template_source, nb::arg().none());
  nb::class_<Prompts>(module, "PoolingPrompts")
      .def(nb::init<const Model&, const std::string&, std::optional<int>, std::optional<bool>, const PoolingText&>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def("of_text",
           [](Prompts& self, const std::string& text, std::string salt) {
             return self.prepare(std::move(salt), [&] { return self.prompts.of_text(text); });
           })
      .def("of_tokens",
           [](Prompts& self, const std::vector<TokenId>& tokens, std::string salt) {
             return self.prepare(std::move(salt), [&] { return self.prompts.of_tokens(tokens); });
           })
      .def("of_pair", [](Prompts& self, const std::string& query, const std::string& document) {
        return self.prepare("", [&] { return self.prompts.of_pair(query, document); });
      });
  module.def("cosine", [](const std::vector<float>& a, const std::vector<float>& b) { return cosine(a, b); });
  model.def("scoring_task", [](const Model& self) { return std::string(name_of(scoring_task(self.engine->info()))); })
      .def_prop_ro("pooling_task", [](const Model& self) {
        return std::string(name_of(self.engine->info().pooling.value_or(PoolingInfo{}).task));
      });
}

}  // namespace outrider::python
