#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "base/parse_json.h"
#include "bindings/bindings.h"
#include "bindings/waiting.h"
#include "engine/images/prompt_images.h"
#include "text/chat/image_marks.h"
#include "text/chat/openai_messages.h"
#include "text/reply/formats.h"

namespace outrider::python {
namespace {

// `conversation` is a JSON object with the members of a ChatInput.
chat::Conversation read_conversation(const std::string& conversation) {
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
  return chat::read_conversation(input);
}

// Its images are not read, and stay placeholders.
std::string render(const Model& model, const std::string& given) {
  chat::Conversation conversation = read_conversation(given);
  const ImageProcessor* processor = model.engine->image_processor();
  if (processor == nullptr) return model.chat_template().apply(std::move(conversation)).text;
  chat::mark_images(conversation.messages, [](const chat::ImagePart& /*image*/) { return true; });
  return marks_as_placeholders(*processor, model.chat_template().apply(std::move(conversation)).text);
}

PromptImages images_with(const Model& model, const std::string& kwargs, const std::string& salt) {
  const Json given = parse_json(kwargs, "mm_processor_kwargs");
  return {*model.engine, given.is_null() ? nullptr : &given, salt};
}

// These give a request that has only its prompt and its images.

std::pair<std::string, Request> encode_chat(const Model& model, const std::string& given, const std::string& kwargs) {
  chat::Conversation conversation = read_conversation(given);
  PromptImages images = images_with(model, kwargs, "");
  images.take_from(conversation.messages);
  std::string text = images.fill_marks(model.chat_template().apply(std::move(conversation)).text);
  Request request{model.tokenizer().encode(text, false)};
  images.place(request);
  return {std::move(text), std::move(request)};
}

Request encode_prompt(const Model& model, std::variant<std::string, std::vector<TokenId>> prompt,
                      const std::vector<std::string>& urls, const std::string& kwargs, const std::string& salt) {
  PromptImages images = images_with(model, kwargs, salt);
  for (const std::string& url : urls) images.add(url, "multi_modal_data");
  auto* text = std::get_if<std::string>(&prompt);
  Request request{text != nullptr ? model.tokenizer().encode(images.fill_placeholders(std::move(*text)), true)
                                  : images.fill_placeholders(std::get<1>(std::move(prompt)))};
  images.place(request);
  return request;
}

}  // namespace

void bind_text(nb::module_& module, nb::class_<Model>& model) {
  nb::class_<Request>(module, "Encoded");  // NOLINT(bugprone-unused-raii)
  model
      .def("encode_chat",
           [](const Model& self, const std::string& conversation, const std::string& kwargs) {
             return without_gil([&] { return encode_chat(self, conversation, kwargs); });
           })
      .def("encode_prompt",
           [](const Model& self, std::variant<std::string, std::vector<TokenId>> prompt,
              const std::vector<std::string>& urls, const std::string& kwargs, const std::string& salt) {
             return without_gil([&] { return encode_prompt(self, std::move(prompt), urls, kwargs, salt); });
           })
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
