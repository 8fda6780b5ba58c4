#include "text/chat/choose_repairs.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "text/chat/image_marks.h"
#include "text/chat/json_value.h"
#include "text/jinja/error.h"

namespace outrider::chat {
namespace {

// Digits come through a template's escaping and changes of case.
constexpr std::string_view kTracerStart = "739154";
constexpr int kTracerDigits = 7;
constexpr std::size_t kRefused = std::numeric_limits<std::size_t>::max();

// A conversation of the same shape, with a numbered tracer in place of everything that the model must see. It is quick
// to render however long the texts are, and no text can pass for another.
class Outline {
 public:
  explicit Outline(const Conversation& whole)
      : conversation_{.documents = whole.documents,
                      .variables = whole.variables,
                      .add_generation_prompt = whole.add_generation_prompt,
                      .content_format = whole.content_format,
                      .call_template = whole.call_template} {
    for (const jinja::Value& tool : whole.tools) conversation_.tools.push_back(outline_of_tool(tool));
    for (const Message& message : whole.messages) {
      // Many templates leave out what the assistant says on the way to a call, and their models expect that.
      const Message& next = &message == &whole.messages.back() ? message : (&message)[1];
      const bool is_aside = message.role == "assistant" && !(message.calls.empty() && next.calls.empty());
      conversation_.messages.push_back(outline_of(message, is_aside));
    }
  }

  // The number of tracers that the prompt lacks, or kRefused.
  std::size_t loss(Repairs repairs, const RunTemplate& run) const try {
    // What the template can render as it is must never look refused. The other trials share the steps of one render.
    const jinja::Budget budget(repairs.none() ? jinja::kMaxSteps : jinja::kMaxSteps / (kRepairCount + 1));
    Conversation trial = conversation_;
    apply_repairs(repairs, trial);
    const std::string prompt = run(std::move(trial));
    std::vector<bool> is_shown(tracers_);
    for (auto at = prompt.find(kTracerStart); at != std::string::npos; at = prompt.find(kTracerStart, at + 1)) {
      const std::string_view digits = std::string_view(prompt).substr(at + kTracerStart.size(), kTracerDigits);
      std::size_t number = tracers_;
      std::from_chars(digits.begin(), digits.end(), number);
      if (number < tracers_) is_shown[number] = true;
    }
    return std::ranges::count(is_shown, false);
  } catch (const jinja::TemplateError&) {
    return kRefused;
  }

 private:
  std::string new_tracer() { return fmt::format("x{}{:0{}}", kTracerStart, tracers_++, kTracerDigits); }

  // It keeps its schema, which a template may fail on.
  jinja::Value outline_of_tool(const jinja::Value& tool) {
    const jinja::Value function = member(tool, "function");
    if (!function.is_dict()) return with_member(tool, "name", new_tracer());
    return with_member(tool, "function", with_member(function, "name", new_tracer()));
  }

  Message outline_of(const Message& message, bool is_aside) {
    Message outline{
        .role = message.role, .has_parts = message.has_parts, .call_id = message.call_id, .given = message.given};
    for (const std::string& text : message.texts) {
      if (is_image_mark(text)) outline.texts.push_back(text);
      outline.texts.push_back(text.empty() ? "" : is_aside ? "x" : new_tracer());
    }
    if (message.reasoning) outline.reasoning = message.reasoning->empty() ? "" : "x";
    for (const ToolCall& call : message.calls)
      outline.calls.push_back({call.id, call.name, object_of({{"x", new_tracer()}}), call.given});
    return outline;
  }

  Conversation conversation_;
  std::size_t tracers_ = 0;
};

}  // namespace

// A trial that fails says nothing of why, so the search starts from all repairs, and drops those that it can do
// without.
Repairs choose_repairs(const Conversation& conversation, const RunTemplate& run) {
  const Outline outline(conversation);
  const std::size_t unrepaired = outline.loss({}, run);
  if (unrepaired == 0) return {};
  Repairs repairs = Repairs().set();
  std::size_t least = outline.loss(repairs, run);
  for (int repair = 0; repair < kRepairCount; ++repair) {
    const Repairs fewer = Repairs(repairs).reset(repair);
    if (fewer.none()) break;
    if (const std::size_t loss = outline.loss(fewer, run); loss <= least) {
      repairs = fewer;
      least = loss;
    }
  }
  return least < unrepaired ? repairs : Repairs();
}

}  // namespace outrider::chat
