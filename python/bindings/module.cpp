#include "bindings/bindings.h"
#include "outrider/error.h"

NB_MODULE(_core, module) {
  using namespace outrider::python;
  // Scripts keep engines in globals and in cycles, which is no fault to report at exit.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const outrider::Error& error) {
      // It may quote a file, or cut a user's text within a character.
      const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
      PyErr_SetObject(PyExc_ValueError, message.ptr());
    }
  });
  module.attr("version") = outrider::version();
  nb::class_<Model> model(module, "Model");
  bind_options(module);
  bind_sampling(module);
  bind_outputs(module);
  bind_text(module, model);
  bind_pooling(module, model);
  bind_replies(model);
  bind_engine(module, model);
  bind_training(module);
  bind_weights(module);
}
