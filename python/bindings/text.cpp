#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "bindings/bindings.h"
#include "bindings/waiting.h"
#include "text/reply/formats.h"

namespace outrider::python {
namespace {

// `conversation` is a JSON object with the members of a ChatInput.
std::string render(const Model& model, const std::string& conversation) {
  const Json given = parse_json(conversation, "the conversation");
  const auto part = [&](const char* name) { return given.at(name).is_null() ? nullptr : &given.at(name); };
  ChatInput input{.messages = &given.at("messages"),
                  .tools = part("tools"),
                  .documents = part("documents"),
                  .kwargs = part("kwargs"),
                  .add_generation_prompt = given.at("add_generation_prompt"),
                  .continue_final_message = given.at("continue_final_message"),
                  .content_format = given.at("content_format").get<std::string>()};
  if (const Json* source = part("template")) input.template_source = source->get<std::string>();
  if (const Json* parser = part("call_parser"))
    input.call_template = reply::find_call_format(parser->get<std::string>()).call_template;
  return model.chat_template().render(input);
}

}  // namespace

void bind_text(nb::class_<Model>& model) {
  model
      .def("encode",
           [](const Model& self, std::string_view text, bool add_special_tokens) {
             return without_gil([&] { return self.tokenizer().encode(text, add_special_tokens); });
           })
      .def("decode",
           [](const Model& self, const std::vector<TokenId>& tokens, bool skip_special_tokens) {
             return self.tokenizer().decode(tokens, {.skip_special_tokens = skip_special_tokens});
           })
      .def("render",
           [](const Model& self, const std::string& conversation) {
             return without_gil([&] { return render(self, conversation); });
           })
      .def("piece", [](const Model& self, TokenId token) { return self.tokenizer().piece(token); })
      .def("bytes_of",
           [](const Model& self, TokenId token) {
             const std::string_view bytes = self.tokenizer().bytes(token);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("find", [](const Model& self, std::string_view piece) { return self.tokenizer().find(piece); })
      .def("is_special", [](const Model& self, TokenId token) { return self.tokenizer().is_special(token); })
      .def_prop_ro("token_count", [](const Model& self) { return self.tokenizer().vocab_size(); })
      .def_prop_ro("bos_token", [](const Model& self) { return self.tokenizer().bos_token(); })
      .def_prop_ro("eos_token", [](const Model& self) { return self.tokenizer().eos_token(); });
}

}  // namespace outrider::python
