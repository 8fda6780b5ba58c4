#include "outrider/chat_template.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "text/chat/built_in_templates.h"
#include "text/chat/choose_repairs.h"
#include "text/chat/harmony_input.h"
#include "text/chat/image_marks.h"
#include "text/chat/json_value.h"
#include "text/chat/message_values.h"
#include "text/chat/openai_messages.h"
#include "text/chat/template_files.h"
#include "text/chat/tools_as_typescript.h"
#include "text/jinja/error.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"

namespace outrider {
namespace {

using chat::ContentFormat;
using jinja::Value;

struct CompiledTemplate {
  std::string source;
  jinja::Body body;
  ContentFormat content_format = ContentFormat::kString;
  bool knows_developer_role = false;
  bool is_harmony = false;
  bool is_kimi = false;
  bool takes_typescript = false;
  std::optional<std::string> syntax_error;
};

// Nothing for "auto".
std::optional<ContentFormat> parse_content_format(const std::string& name) {
  if (name == "string") return ContentFormat::kString;
  if (name == "openai") return ContentFormat::kParts;
  if (name != "auto") fail("--chat-template-content-format must be auto, string or openai, not '{}'", name);
  return std::nullopt;
}

CompiledTemplate compile(const std::string& source, std::optional<ContentFormat> format) {
  CompiledTemplate compiled{.source = source};
  try {
    compiled.body = jinja::parse(source);
  } catch (const jinja::TemplateError& error) {
    compiled.syntax_error = error.what();
  }
  compiled.content_format = format ? *format : chat::detect_content_format(compiled.body);
  compiled.knows_developer_role =
      source.find("'developer'") != std::string::npos || source.find("\"developer\"") != std::string::npos;
  compiled.is_harmony = chat::is_harmony_template(source);
  compiled.is_kimi = source.find("<|tool_call_argument_begin|>") != std::string::npos;
  compiled.takes_typescript = source.find(chat::kTypescriptVariable) != std::string::npos;
  return compiled;
}

std::string read_replacement(const std::string& replacement, const chat::TemplateFiles& files) {
  if (std::error_code not_a_path; std::filesystem::exists(replacement, not_a_path)) return read_text_file(replacement);
  if (const auto named = files.sources.find(replacement); named != files.sources.end()) return named->second;
  if (std::optional<std::string> built_in = chat::built_in_template(replacement)) return std::move(*built_in);
  if (replacement.find_first_of("{}\n") == std::string::npos) {
    fail("--chat-template '{}' is neither a file that exists nor Jinja source; check the path", replacement);
  }
  return replacement;
}

chat::TemplateFiles read_files(const std::filesystem::path& folder, const std::filesystem::path& fallback) {
  chat::TemplateFiles own = chat::read_template_files(folder);
  if (fallback.empty()) return own;
  chat::TemplateFiles files = chat::read_template_files(fallback);
  if (!own.sources.empty()) files.sources = std::move(own.sources);
  files.special_tokens.update(own.special_tokens);
  return files;
}

// Templates ask `tools is not none` before they announce tools.
Value list_or_none(const jinja::Items& items) { return items.empty() ? Value() : Value::list(items); }

void add_kwargs(const Value& kwargs, jinja::Dict& variables) {
  if (kwargs.is_none()) return;
  if (!kwargs.is_dict()) reject("chat_template_kwargs", "chat_template_kwargs must be an object");
  for (const char* name : {"messages", "chat_template", "tokenize"}) {
    if (kwargs.dict().find_name(name) != nullptr)
      reject("chat_template_kwargs", "chat_template_kwargs cannot set '{}'", name);
  }
  variables.update(kwargs.dict());
}

}  // namespace

struct ChatTemplate::Impl {
  Impl(chat::TemplateFiles files, const std::optional<std::string>& replacement, std::optional<ContentFormat> format)
      : content_format(format), special_tokens(std::move(files.special_tokens)) {
    for (const auto& [name, source] : files.sources) templates.emplace(name, compile(source, format));
    if (replacement) {
      const std::string source = read_replacement(*replacement, files);
      if (source.empty()) fail("--chat-template {} is empty; check the file", *replacement);
      preferred = compile(source, format);
      if (preferred->syntax_error) fail("--chat-template is not valid Jinja: {}", *preferred->syntax_error);
      return;
    }
    for (const auto& [name, compiled] : templates) {
      if (compiled.syntax_error)
        log::warning("the model's {} chat template is unusable: {}", name, *compiled.syntax_error);
    }
  }

  // Null if there is none.
  const CompiledTemplate* find(bool has_tools) const {
    if (preferred) return &*preferred;
    const auto found = templates.find(has_tools && templates.contains("tool_use") ? "tool_use" : "default");
    return found == templates.end() ? nullptr : &found->second;
  }

  const CompiledTemplate& choose(bool has_tools) const {
    if (const CompiledTemplate* found = find(has_tools)) return *found;
    reject("messages", "the model has no {}chat template; give one with --chat-template, or use plain completions",
           templates.empty() ? "" : "default ");
  }

  // Throws TemplateError.
  std::string run(const CompiledTemplate& compiled, chat::Conversation conversation) const {
    if (compiled.is_harmony) chat::fit_harmony_messages(conversation.messages);
    if (compiled.is_kimi) chat::number_call_ids(conversation.messages);
    const ContentFormat format = parse_content_format(conversation.content_format).value_or(compiled.content_format);
    jinja::Dict variables;
    variables.update(special_tokens);
    variables.set("messages", chat::message_values(conversation.messages, format));
    variables.set("tools", list_or_none(conversation.tools));
    variables.set("documents", list_or_none(conversation.documents));
    variables.set("add_generation_prompt", conversation.add_generation_prompt);
    add_kwargs(conversation.variables, variables);
    if (compiled.is_harmony) chat::fit_harmony_variables(variables);
    if (compiled.takes_typescript) chat::add_tools_as_typescript(variables);
    return jinja::render(compiled.body, variables);
  }

  // A template that takes parts in other messages may expect a string here, and print their list as Python does.
  bool garbles_instruction_parts(const CompiledTemplate& compiled, const chat::Conversation& conversation) const try {
    const chat::Messages sample{{.role = "system", .texts = {"x"}, .has_parts = true},
                                {.role = "user", .texts = {"y"}}};
    const std::string prompt = run(compiled, {.messages = sample, .content_format = conversation.content_format});
    return prompt.find("'text': 'x'") != std::string::npos;
  } catch (const jinja::TemplateError&) {
    return false;
  }

  void fit_instruction_parts(const CompiledTemplate& compiled, chat::Conversation& conversation) const {
    const auto has_parts = [](const chat::Message& message) { return message.is_instruction() && message.has_parts; };
    if (std::ranges::none_of(conversation.messages, has_parts) || !garbles_instruction_parts(compiled, conversation))
      return;
    for (chat::Message& message : conversation.messages) message.has_parts &= !message.is_instruction();
  }

  chat::Prompt render(const CompiledTemplate& compiled, chat::Conversation conversation) const {
    const bool is_from_request = conversation.template_source.has_value();
    if (compiled.syntax_error) {
      if (is_from_request) reject("chat_template", "chat_template is not valid Jinja: {}", *compiled.syntax_error);
      reject("messages", "the model's chat template is not valid Jinja ({}); replace it with --chat-template",
             *compiled.syntax_error);
    }
    if (!compiled.knows_developer_role) chat::replace_developer_role(conversation.messages);
    fit_instruction_parts(compiled, conversation);
    const chat::Repairs repairs =
        chat::choose_repairs(conversation, [&](chat::Conversation trial) { return run(compiled, std::move(trial)); });
    try {
      chat::apply_repairs(repairs, conversation);
      std::optional<std::string> final_text;
      if (conversation.continue_final_message) final_text = chat::mark_end_of_final_message(conversation.messages);
      std::string text = run(compiled, std::move(conversation));
      return {final_text ? chat::cut_at_mark(text, *final_text) : std::move(text), repairs[chat::kToolPreamble]};
    } catch (const jinja::TemplateError& error) {
      reject(is_from_request ? "chat_template" : "messages", "the chat template stopped at {}", error.what());
    }
  }

  std::optional<ContentFormat> content_format;
  jinja::Dict special_tokens;
  std::map<std::string, CompiledTemplate> templates;  // The model's.
  std::optional<CompiledTemplate> preferred;
};

ChatTemplate::ChatTemplate(const std::filesystem::path& folder, const std::optional<std::string>& replacement,
                           const std::string& content_format, const std::filesystem::path& fallback)
    : impl_(std::make_unique<Impl>(read_files(folder, fallback), replacement, parse_content_format(content_format))) {}

ChatTemplate::~ChatTemplate() = default;

bool has_chat_template(const std::filesystem::path& folder) {
  return !chat::read_template_files(folder).sources.empty();
}

std::string ChatTemplate::render(const ChatInput& input) const { return apply(chat::read_conversation(input)).text; }

std::string ChatTemplate::source(const chat::Conversation& conversation) const {
  if (const std::optional<std::string>& own = conversation.template_source)
    return impl_->templates.contains(*own) ? impl_->templates.at(*own).source : *own;
  const CompiledTemplate* found = impl_->find(!conversation.tools.empty());
  return found != nullptr ? found->source : "";
}

chat::Prompt ChatTemplate::apply(chat::Conversation conversation) const {
  if (conversation.continue_final_message && conversation.add_generation_prompt) {
    reject("continue_final_message", "continue_final_message needs add_generation_prompt to be false");
  }
  chat::refuse_unmarked_images(conversation.messages);
  const std::optional<std::string>& source = conversation.template_source;
  std::optional<CompiledTemplate> own;
  // A request may name one of the model's templates, but never a file.
  const CompiledTemplate& compiled = !source ? impl_->choose(!conversation.tools.empty())
                                     : impl_->templates.contains(*source)
                                         ? impl_->templates.at(*source)
                                         : own.emplace(compile(*source, impl_->content_format));
  return impl_->render(compiled, std::move(conversation));
}

}  // namespace outrider
