#include "outrider/chat_template.h"

#include <map>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "text/chat/conversation.h"
#include "text/chat/harmony_input.h"
#include "text/chat/json_value.h"
#include "text/chat/template_files.h"
#include "text/jinja/error.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"

namespace outrider {
namespace {

using chat::ContentFormat;
using jinja::Value;

struct CompiledTemplate {
  jinja::Body body;
  chat::MessageStyle style;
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
  CompiledTemplate compiled;
  try {
    compiled.body = jinja::parse(source);
  } catch (const jinja::TemplateError& error) {
    compiled.syntax_error = error.what();
  }
  compiled.style.content_format = format ? *format : chat::detect_content_format(compiled.body);
  compiled.style.knows_developer_role =
      source.find("'developer'") != std::string::npos || source.find("\"developer\"") != std::string::npos;
  compiled.style.is_harmony = chat::is_harmony_template(source);
  return compiled;
}

std::string read_replacement(const std::string& replacement, const chat::TemplateFiles& files) {
  if (std::error_code not_a_path; std::filesystem::exists(replacement, not_a_path)) return read_text_file(replacement);
  if (const auto named = files.sources.find(replacement); named != files.sources.end()) return named->second;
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

Value optional_value(const Json* json) { return json != nullptr ? chat::to_value(*json) : Value(); }

// An empty array counts as None, because templates ask `tools is not none` before they announce tools.
Value optional_objects(const Json* json, const std::string& field) {
  Value list = optional_value(json);
  if (list.is_none()) return list;
  if (!list.is_list()) reject(field, "{} must be an array", field);
  for (std::size_t i = 0; i < list.length(); ++i) {
    if (!list.items()[i].is_dict()) reject(fmt::format("{}[{}]", field, i), "{}[{}] must be an object", field, i);
  }
  return list.truthy() ? list : Value();
}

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

  const CompiledTemplate& choose(bool has_tools) const {
    if (preferred) return *preferred;
    if (has_tools && templates.contains("tool_use")) return templates.at("tool_use");
    if (templates.contains("default")) return templates.at("default");
    reject("messages", "the model has no {}chat template; give one with --chat-template, or use plain completions",
           templates.empty() ? "" : "default ");
  }

  std::string render(const CompiledTemplate& compiled, const ChatInput& input, const Value& tools) const {
    if (compiled.syntax_error) {
      if (input.template_source)
        reject("chat_template", "chat_template is not valid Jinja: {}", *compiled.syntax_error);
      reject("messages", "the model's chat template is not valid Jinja ({}); replace it with --chat-template",
             *compiled.syntax_error);
    }
    chat::MessageStyle style = compiled.style;
    style.content_format = parse_content_format(input.content_format).value_or(style.content_format);
    jinja::Items messages = chat::prepare_messages(optional_value(input.messages), style);
    const std::string final_text = input.continue_final_message ? chat::mark_end_of_final_message(messages) : "";

    jinja::Dict variables;
    variables.update(special_tokens);
    variables.set("messages", Value::list(std::move(messages)));
    variables.set("tools", tools);
    variables.set("documents", optional_objects(input.documents, "documents"));
    variables.set("add_generation_prompt", input.add_generation_prompt);
    add_kwargs(optional_value(input.kwargs), variables);
    if (style.is_harmony) chat::fit_harmony_variables(variables);
    try {
      std::string prompt = jinja::render(compiled.body, variables);
      return input.continue_final_message ? chat::cut_at_mark(prompt, final_text) : std::move(prompt);
    } catch (const jinja::TemplateError& error) {
      reject(input.template_source ? "chat_template" : "messages", "the chat template stopped at {}", error.what());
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

std::string ChatTemplate::render(const ChatInput& input) const {
  if (input.continue_final_message && input.add_generation_prompt) {
    reject("continue_final_message", "continue_final_message needs add_generation_prompt to be false");
  }
  const Value tools = optional_objects(input.tools, "tools");
  if (!input.template_source) return impl_->render(impl_->choose(!tools.is_none()), input, tools);
  // A request may name one of the model's templates, but never a file.
  const auto named = impl_->templates.find(*input.template_source);
  if (named != impl_->templates.end()) return impl_->render(named->second, input, tools);
  return impl_->render(compile(*input.template_source, impl_->content_format), input, tools);
}

}  // namespace outrider
