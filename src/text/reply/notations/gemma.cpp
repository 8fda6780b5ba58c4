#include <fmt/core.h>

#include <utility>

#include "base/lower_case.h"
#include "text/reply/call_grammar.h"
#include "text/reply/json_text.h"
#include "text/reply/notations/literal_grammar.h"
#include "text/reply/notations/notation.h"
#include "text/reply/python_literal.h"

namespace outrider::reply {
namespace {

bool is_bare_character(char c) { return std::string_view("{}[],:<").find(c) == std::string_view::npos; }

// Translates each string, word and punctuation mark into JSON, and leaves their order for a reader of that to check.
class GemmaReader final : public ObjectReader {
 public:
  explicit GemmaReader(std::string_view quote) : quote_({quote}) {}

 private:
  Outcome read_object(Scanner& in, CallWriter& out) override {
    while (true) {
      std::string json;
      const Outcome lexed = is_in_string_ ? read_string(in, json) : read_other(in, json);
      if (lexed == Outcome::kNo) return lexed;
      translated_.append(json);
      std::string checked;
      const Outcome outcome = checker_.read(translated_, checked);
      translated_.release();
      if (outcome == Outcome::kNo) return outcome;
      out.add_arguments(checked);
      if (outcome == Outcome::kYes || lexed == Outcome::kNotYet) return outcome;
    }
  }

  Outcome read_string(Scanner& in, std::string& json) {
    const auto [text, mark] = in.take_until(quote_);
    json = escaped(text);
    if (mark.empty()) return Outcome::kNotYet;
    in.take(mark.size());
    json += '"';
    is_in_string_ = false;
    return Outcome::kYes;
  }

  Outcome read_other(Scanner& in, std::string& json) {
    if (word_.empty()) in.skip_space();
    word_ += in.take_while(is_bare_character);
    if (in.is_waiting()) return Outcome::kNotYet;
    const char next = in.peek();
    if (!word_.empty()) {
      const std::string word(without_trailing_space(std::exchange(word_, {})));
      // Models sometimes leave the quotes out.
      const std::optional<std::string> literal =
          next == ':' && !word.starts_with('"') ? std::nullopt : python_literal_as_json(word);
      json = literal ? *literal : in_quotes(word);
    } else if (next == '<') {
      if (const Outcome outcome = in.take_one_of(quote_).outcome; outcome != Outcome::kYes) return outcome;
      json = '"';
      is_in_string_ = true;
    } else {
      json = in.take(1);
      if (next == ',' || next == ':') json += ' ';
    }
    return Outcome::kYes;
  }

  Marks quote_;
  bool is_in_string_ = false;
  std::string word_;  // A key, or a value that is no string.
  Scanner translated_;
  JsonValueReader checker_;
};

class GemmaGrammar final : public LiteralGrammar {
 public:
  GemmaGrammar(const Json& root, std::string_view quote, const FrameGrammar& frames)
      : LiteralGrammar(root, tag::text_without({quote})),
        quote_(frames.of(quote)),
        free_rules_(fmt::format("string ::= {0} ([^<] | \"<\"+ [^<{1}])* \"<\"* {0}\nkey ::= [^{{}}\\[\\],:<]+\n",
                                in_quotes(quote), quote[1])) {}

 private:
  std::string_view free_rules() const override { return free_rules_; }
  Json any_string() override { return string_of(ValueGrammar::any_string()); }
  Json string_of(Json characters) override { return tag::sequence({quote_, std::move(characters), quote_}); }

  Json key_of(const Member& member) override {
    if (!member.name) return tag::regex(R"([^{}\[\],:<\s]+)");
    const bool is_bare = !member.name->empty() && std::ranges::all_of(*member.name, is_bare_character);
    return is_bare ? tag::text(*member.name) : string_of(tag::text(*member.name));
  }

  // The templates sort them, both in a tool's declaration and in its calls.
  void arrange(std::vector<Member>& members) const override {
    std::ranges::stable_sort(members, {}, [](const Member& member) {
      return std::pair(!member.name, lower_case(member.name.value_or("")));
    });
  }

  Json quote_;
  std::string free_rules_;
};

class GemmaArguments final : public Notation {
 public:
  explicit GemmaArguments(std::string_view quote) : quote_(quote) {}

 private:
  std::unique_ptr<ArgumentsReader> make_reader(const CallStart& /*start*/) const override {
    return std::make_unique<GemmaReader>(quote_);
  }

  Json grammar(const DemandedTool& tool, std::string_view /*closing*/, const FrameGrammar& frames) const override {
    return GemmaGrammar(schema_of(tool), quote_, frames).object_of(schema_of(tool));
  }

  std::string jinja() const override {
    return "{% macro literal(value) %}{% if value is string %}" + printed(quote_) + "{{ value }}" + printed(quote_) +
           "{% elif value is mapping %}{{ '{' }}{% for key, item in value | dictsort %}"
           "{{ key }}:{{ literal(item) }}{{ '' if loop.last else ',' }}{% endfor %}}"
           "{% elif value is sequence %}[{% for item in value %}"
           "{{ literal(item) }}{{ '' if loop.last else ',' }}{% endfor %}]"
           "{% else %}{{ value | tojson }}{% endif %}{% endmacro %}{{ literal(call.arguments) }}";
  }

  std::string_view quote_;
};

}  // namespace

SharedNotation gemma_arguments(std::string_view quote) { return std::make_shared<GemmaArguments>(quote); }

}  // namespace outrider::reply
