#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <span>

#include "outrider/engine.h"

namespace outrider::python {

namespace nb = nanobind;

// The model itself, or one of its adapters. It keeps the engine alive.
struct Model {
  std::shared_ptr<Engine> engine;
  std::shared_ptr<Adapter> adapter;

  const Tokenizer& tokenizer() const { return adapter ? adapter->tokenizer() : engine->tokenizer(); }
  const ChatTemplate& chat_template() const { return adapter ? adapter->chat_template() : engine->chat_template(); }
};

// A request that the engine is known to accept.
struct Prepared {
  Model model;
  Request request;
};

inline nb::bytearray as_bytearray(std::span<const float> values) {
  return nb::bytearray(values.data(), values.size_bytes());
}

void bind_engine(nb::module_& module, nb::class_<Model>& model);
void bind_options(nb::module_& module);
void bind_outputs(nb::module_& module);
void bind_pooling(nb::module_& module, nb::class_<Model>& model);
void bind_replies(nb::class_<Model>& model);
void bind_sampling(nb::module_& module);
void bind_text(nb::module_& module, nb::class_<Model>& model);
void bind_training(nb::module_& module);
void bind_weights(nb::module_& module);

}  // namespace outrider::python
