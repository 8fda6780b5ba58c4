#include <nlohmann/json.hpp>
#include <utility>

#include "text/reply/call_grammar.h"
#include "text/reply/json_text.h"
#include "text/reply/json_value_reader.h"
#include "text/reply/notations/notation.h"
#include "text/reply/notations/value_grammar.h"

namespace outrider::reply {
namespace {

bool is_tag_character(char c) { return c != '>' && c != '<' && c != '\n'; }

// A parameter's frame, taken apart.
struct Tags {
  Tags(Frame parameter, std::string_view middle_of_json) : frame(parameter), json_middle(middle_of_json) {}

  bool allows_in_key(char c) const { return is_tag_character(c) && c != frame.middle.front(); }

  // Where values have lines of their own, these end one whose closing tag the model forgot.
  std::vector<std::string> other_ends(std::string_view closing) const {
    if (margin.empty()) return {};
    return {margin + std::string(frame.begin), margin + std::string(closing)};
  }

  Frame frame;
  std::string_view json_middle;
  std::string margin = frame.end.starts_with('\n') ? "\n" : "";
  Words middle = words_of(frame.middle);
  std::string_view end = words_of(frame.end).front();
};

Marks marks_of(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return Marks(std::move(words));
}

class TagsReader final : public ArgumentsReader {
 public:
  TagsReader(const Tags& tags, const CallStart& start)
      : tags_(tags),
        types_(start.types),
        margin_and_end_(tags.margin + std::string(tags.end)),
        other_ends_(tags.other_ends(start.closing)),
        value_ends_(marks_of({other_ends_.begin(), other_ends_.end()}, {tags.end, margin_and_end_})),
        next_tags_(marks_of(words_of(start.closing), {tags.frame.begin})),
        next_tags_or_end_(marks_of(words_of(start.closing), {tags.frame.begin, tags.end})) {}

  Outcome read(Scanner& in, CallWriter& out) override {
    Outcome outcome = Outcome::kYes;
    while (outcome == Outcome::kYes && state_ != State::kDone) outcome = step(in, out);
    return outcome;
  }

 private:
  enum class State : std::uint8_t { kBody, kKeyStart, kKey, kMiddle, kValueStart, kValue, kValueEnd, kDone };

  Outcome step(Scanner& in, CallWriter& out) {
    switch (state_) {
      case State::kBody:
        return read_body(in, out);
      case State::kKeyStart:
        arguments_.back().name += in.take_while(is_space);
        return in.is_waiting() ? Outcome::kNotYet : move_to(State::kKey);
      case State::kKey:
        return read_key(in);
      case State::kMiddle:
        return read_middle(in, out);
      case State::kValueStart:
        if (in.is_waiting()) return Outcome::kNotYet;
        if (!tags_.margin.empty()) in.take_if('\n');
        return move_to(State::kValue);
      case State::kValue:
        return read_value(in, out);
      default:
        return read_value_end(in, out);
    }
  }

  Outcome read_body(Scanner& in, CallWriter& out) {
    in.skip_space();
    const auto [outcome, mark] = next_tags_.match(in.rest());
    if (outcome != Outcome::kYes) return outcome;
    if (mark == tags_.frame.begin) {
      in.take(mark.size());
      arguments_.emplace_back();
      return move_to(State::kKeyStart);
    }
    if (written_ < arguments_.size()) write_waiting_arguments(out);
    out.add_arguments(arguments_.empty() ? "{}" : "}");
    return move_to(State::kDone);
  }

  // The space around a key is no part of it, unless the tool has a parameter of just that name.
  Outcome read_key(Scanner& in) {
    std::string& key = arguments_.back().name;
    key += in.take_while([&](char c) { return tags_.allows_in_key(c); });
    if (in.is_waiting()) return Outcome::kNotYet;
    const std::string_view trimmed = without_trailing_space({std::ranges::find_if_not(key, is_space), key.end()});
    if (trimmed.size() < key.size() && !types_.lists(key)) key = std::string(trimmed);
    middle_ = tags_.middle;
    return move_to(State::kMiddle);
  }

  Outcome read_middle(Scanner& in, CallWriter& out) {
    Outcome outcome = take_words(in, middle_);
    const bool has_types = !tags_.json_middle.empty();
    const bool is_json = outcome == Outcome::kNo && has_types;
    if (is_json) outcome = take_word(in, tags_.json_middle);
    if (outcome != Outcome::kYes) return outcome;
    is_streamed_ = has_types ? !is_json : written_ + 1 == arguments_.size() && types_.is_string(arguments_.back().name);
    if (is_streamed_) write_next_argument("\"", out);
    return move_to(State::kValueStart);
  }

  Outcome read_value(Scanner& in, CallWriter& out) {
    const auto [text, mark] = in.take_until(value_ends_);
    add_to_value(text, out);
    if (mark.empty()) return Outcome::kNotYet;
    closing_ = in.take(mark.ends_with(tags_.end) ? mark.size() : 0);
    return move_to(State::kValueEnd);
  }

  // Nothing is escaped in a value, so a closing tag counts only if another tag of the call follows.
  Outcome read_value_end(Scanner& in, CallWriter& out) {
    closing_ += in.take_while(is_space);
    const auto [outcome, mark] = next_tags_or_end_.match(in.rest());
    if (outcome == Outcome::kNotYet) return outcome;
    if (outcome == Outcome::kNo) {
      add_to_value(closing_, out);
      return move_to(State::kValue);
    }
    if (mark == tags_.end) {
      const std::size_t kept = closing_.size() - (closing_.ends_with('\n') ? tags_.margin.size() : 0);
      add_to_value(closing_.substr(0, kept), out);
      closing_.erase(0, kept).append(in.take(mark.size()));
      return Outcome::kYes;
    }
    end_value(out);
    return move_to(State::kBody);
  }

  void add_to_value(std::string_view text, CallWriter& out) {
    arguments_.back().text += text;
    if (is_streamed_) out.add_arguments(escaped(text));
  }

  // A value whose type may hang on a later one waits for the end of the call, and so do all that follow it.
  void end_value(CallWriter& out) {
    const BareArgument& last = arguments_.back();
    if (is_streamed_) return out.add_arguments("\"");
    if (!tags_.json_middle.empty()) {
      const std::optional<std::string> json = as_json(last.text);
      return write_next_argument(json ? *json : types_.json_of({last}).front(), out);
    }
    if (written_ + 1 < arguments_.size() || types_.depends_on_others(last)) return;
    write_next_argument(types_.json_of({last}).front(), out);
  }

  void write_waiting_arguments(CallWriter& out) {
    const std::vector<std::string> values = types_.json_of(arguments_);
    while (written_ < values.size()) write_next_argument(values[written_], out);
  }

  void write_next_argument(const std::string& json, CallWriter& out) {
    out.add_arguments((written_ == 0 ? "{" : ", ") + in_quotes(arguments_[written_].name) + ": " + json);
    ++written_;
  }

  Outcome move_to(State state) {
    state_ = state;
    return Outcome::kYes;
  }

  const Tags& tags_;
  ParameterTypes types_;
  std::string margin_and_end_;
  std::vector<std::string> other_ends_;
  Marks value_ends_;
  Marks next_tags_;
  Marks next_tags_or_end_;
  State state_ = State::kBody;
  std::span<const std::string_view> middle_;  // The words that have yet to come.
  std::vector<BareArgument> arguments_;
  std::size_t written_ = 0;   // Of them.
  bool is_streamed_ = false;  // The last of them is a string, and passed on as it comes.
  std::string closing_;       // What may be the value's end.
};

class TaggedArguments final : public Notation {
 public:
  TaggedArguments(Frame parameter, std::string_view json_middle) : tags_(parameter, json_middle) {}

 private:
  bool allows_in_name(char c) const override { return is_tag_character(c) && c != '"'; }

  std::unique_ptr<ArgumentsReader> make_reader(const CallStart& start) const override {
    return std::make_unique<TagsReader>(tags_, start);
  }

  Json grammar(const DemandedTool& tool, std::string_view closing, const FrameGrammar& frames) const override {
    std::vector<std::string> ends = tags_.other_ends(closing);
    ends.emplace_back(tags_.end);
    const Json free_text = tag::text_without({ends.begin(), ends.end()});
    const Json& root = schema_of(tool);
    ToolSchema schema(root);
    std::vector<Json> parts = {tag::text("")};
    for (const auto& [name, node, is_required] : members_of(schema, root)) {
      if (name && !std::ranges::all_of(*name, [&](char c) { return tags_.allows_in_key(c); })) continue;
      Json parameter = tag::sequence({frames.of(tags_.frame.begin), name ? tag::text(*name) : tag::regex("[^<>\"\\n]+"),
                                      middle_and_value(ValueGrammar(root, free_text), *node, frames),
                                      tag::text(tags_.margin), frames.of(tags_.frame.end.substr(tags_.margin.size()))});
      if (!is_required) parameter = name ? tag::optional(parameter) : tag::any_number_of(parameter);
      parts.push_back(std::move(parameter));
    }
    return tag::sequence(std::move(parts));
  }

  Json middle_and_value(ValueGrammar values, const Json& node, const FrameGrammar& frames) const {
    const Json middle = tag::sequence({frames.of(without_trailing_space(tags_.frame.middle)), tag::text(tags_.margin)});
    if (tags_.json_middle.empty()) return tag::sequence({middle, values.of(node)});
    std::vector<Json> options;
    if (const std::optional<Json> strings = values.of(node, kStringType))
      options.push_back(tag::sequence({middle, *strings}));
    if (const std::optional<Json> others = values.of(node, ~kStringType))
      options.push_back(tag::sequence({frames.of(tags_.json_middle), *others}));
    return options.empty() ? tag::sequence({middle, values.of(node)}) : tag::one_of(std::move(options));
  }

  std::string jinja() const override {
    const Frame& frame = tags_.frame;
    return "{% for key, value in call.arguments | items %}" + printed(frame.begin) +
           "{{ key }}{% if value is string %}" + printed(frame.middle) + "{{ value }}{% else %}" +
           printed(tags_.json_middle.empty() ? frame.middle : tags_.json_middle) + "{{ value | tojson }}{% endif %}" +
           printed(frame.end) + "{% endfor %}";
  }

  Tags tags_;
};

}  // namespace

SharedNotation tagged_arguments(Frame parameter, std::string_view json_middle) {
  return std::make_shared<TaggedArguments>(parameter, json_middle);
}

}  // namespace outrider::reply
