#include "options/parse.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "options/config_file.h"
#include "options/environment.h"
#include "options/model_names.h"
#include "options/option_index.h"
#include "options/reconcile.h"
#include "options/values.h"
#include "options/vllm_variables.h"

namespace outrider {
namespace {

using enum Option::Syntax;

// One option as the user wrote it.
struct Assignment {
  std::string name;
  Json value;
};

// The assignments from one source. A later layer wins over an earlier one.
using Layer = std::vector<Assignment>;

Layer layer_of(const Json& object) {
  Layer layer;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) layer.push_back({name, value});
  return layer;
}

bool looks_like_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

// Splits a command line into assignments.
class FlagReader {
 public:
  FlagReader(const OptionIndex& index, std::span<const std::string> words) : index_(index), words_(words) {}

  Layer read(Refusals& refusals) {
    Layer layer;
    bool has_model = false;
    while (!words_.empty()) {
      const std::string& word = take();
      if (looks_like_flag(word)) {
        if (refusals.attempt([&] { layer.push_back(read_flag(word)); })) continue;
        while (has_value()) take();  // An unknown flag may have any number.
      } else if (std::exchange(has_model, true)) {
        refusals.add(fmt::format("unexpected argument '{}': only the model may be given without a flag", word));
      } else {
        layer.push_back({"model", word});
      }
    }
    return layer;
  }

 private:
  Assignment read_flag(std::string word) {
    // vLLM reads -O3 as an optimization level, and -O or -O.key as its compilation config.
    if (word.starts_with("-O")) {
      const bool is_level = word.size() > 2 && word[2] != '.' && word[2] != '=';
      word.replace(0, 2, is_level ? "--optimization-level=" : "--compilation-config");
    }
    word.erase(0, word.starts_with("--") ? 2 : 1);
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const OptionIndex::Match match = index_.find(name);
    Json value = equals == std::string::npos ? read_value(name, match.option->syntax) : Json(word.substr(equals + 1));
    const bool is_json_key = !match.key_path.empty() && !name.ends_with('+') && value.is_string();
    return {name, is_json_key ? read_key_value(value.get<std::string>()) : value};
  }

  static Json read_key_value(const std::string& text) {
    const std::optional<std::int64_t> size = parse_size(text);
    return size && text.find_first_not_of("0123456789") != std::string::npos ? Json(*size) : json_or_text(text);
  }

  Json read_value(std::string_view name, Option::Syntax syntax) {
    if (syntax == kSwitch) return has_value() && parse_boolean(words_.front()).has_value() ? Json(take()) : Json(true);
    if (syntax == kOptionalValue && !has_value()) return true;
    if (!has_value()) fail("--{} needs a value", name);
    if (syntax != kList && syntax != kJsonList) return take();
    Json list = Json::array();
    while (has_value()) list.push_back(take());
    return list;
  }

  bool has_value() const { return !words_.empty() && !looks_like_flag(words_.front()); }

  const std::string& take() {
    const std::string& word = words_.front();
    words_ = words_.subspan(1);
    return word;
  }

  const OptionIndex& index_;
  std::span<const std::string> words_;
};

// Sets a.b.c within `object`. A path that ends in + appends the comma-separated words of `value` to a list.
void set_key(Json& object, std::string_view path, const Json& value) {
  if (!object.is_object()) object = Json::object();
  if (const std::size_t dot = path.find('.'); dot != std::string_view::npos) {
    return set_key(object[std::string(path.substr(0, dot))], path.substr(dot + 1), value);
  }
  if (!path.ends_with('+') || !value.is_string()) {
    object[std::string(path)] = value;
    return;
  }
  Json& list = object[std::string(path.substr(0, path.size() - 1))];
  if (!list.is_array()) list = Json::array();
  const std::string words = value.get<std::string>();
  for (std::size_t start = 0; start < words.size();) {
    const std::size_t end = std::min(words.find(',', start), words.size());
    list.push_back(words.substr(start, end - start));
    start = end + 1;
  }
}

// Messages call an option as the user did, but spell out a short form.
std::string label_of(std::string_view name, const Option& option) {
  return fmt::format("--{}", is_short_form(name) ? option.name : name);
}

// A value that is refused leaves the field as it was, so that no later check meets it again.
void store_or_keep(const Option& option, const Json& value, std::string_view label) {
  const auto store_in_copy = [&]<typename Field>(Field field) {
    if constexpr (std::is_pointer_v<Field>) {
      auto copy = *field;
      Option redirected = option;
      redirected.field = &copy;
      store(redirected, value, label);
      *field = std::move(copy);
    }
  };
  std::visit(store_in_copy, option.field);
}

// Gathers layers of assignments, then checks the values that won and stores them.
class Resolver {
 public:
  explicit Resolver(Refusals& refusals) : refusals_(refusals) {}

  const OptionIndex& index() const { return index_; }

  // `file` is where they were written, if in one.
  void add(const Layer& layer, const std::string& file = "") {
    // Single keys refine a whole JSON value wherever they stand in the layer.
    for (const bool keys : {false, true}) {
      for (const Assignment& given : layer) {
        attempt(file, [&] {
          const OptionIndex::Match match = index_.find(given.name);
          const bool is_key = !match.key_path.empty() || match.option->name.find('.') != std::string_view::npos;
          if (is_key == keys && !given.value.is_null())
            assign(match, given.value, label_of(given.name, *match.option), file);
        });
      }
    }
  }

  Configuration resolve() {
    apply_environment();
    for (const Choice& choice : choices_) attempt(choice.file, [&] { apply(choice); });
    refusals_.attempt([&] { reconcile(config_); });
    check_model_names(config_.engine, refusals_);
    return config_;
  }

 private:
  struct Choice {
    const Option* option;
    Json value;
    std::string label;
    std::string file;
  };

  template <typename Step>
  void attempt(const std::string& file, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      refusals_.add(file.empty() ? error.what() : fmt::format("{}: {}", file, error.what()));
    }
  }

  void assign(const OptionIndex::Match& match, const Json& value, const std::string& label, const std::string& file) {
    const Option& option = *match.option;
    const bool has_declared_keys = option.syntax == kJson && std::holds_alternative<std::monostate>(option.field);
    if (has_declared_keys) return assign_declared_keys(match, value, label, file);
    const auto earlier = std::ranges::find(choices_, &option, &Choice::option);
    Choice choice{&option, match.negated ? Json(!to_boolean(value, label)) : value, label, file};
    if (!match.key_path.empty()) {
      choice.value = earlier == choices_.end() ? Json()
                     : option.syntax == kJson  ? to_object(earlier->value, earlier->label)
                                               : earlier->value;
      set_key(choice.value, match.key_path, value);
      choice.label = fmt::format("--{}", option.name);
    }
    (earlier == choices_.end() ? choices_.emplace_back() : *earlier) = std::move(choice);
  }

  // The object replaces every key that was set before it.
  void assign_declared_keys(const OptionIndex::Match& match, const Json& value, const std::string& label,
                            const std::string& file) {
    const std::string prefix = fmt::format("{}.", match.option->name);
    if (!match.key_path.empty()) index_.declared(prefix + match.key_path);
    std::erase_if(choices_, [&](const Choice& choice) { return choice.option->name.starts_with(prefix); });
    if (value == "None") return;
    for (const Assignment& key : layer_of(to_object(value, label))) {
      attempt(file, [&] {
        const Option& option = index_.declared(prefix + key.name);
        if (!key.value.is_null()) assign({&option}, key.value, fmt::format("{} in {}", key.name, label), file);
      });
    }
  }

  void apply(const Choice& choice) {
    const Option& option = *choice.option;
    if (option.support == Option::Support::kImplemented) {
      store_or_keep(option, choice.value, choice.label);
    } else if (option.support == Option::Support::kIgnored) {
      config_.ignored.push_back(choice.label);
    } else if (!is_neutral(option, choice.value, choice.label)) {
      const std::string remedy = option.choices.empty() ? "" : fmt::format(" or set it to {}", option.choices.front());
      fail("{} is refused, because Outrider does not support {}; remove it{}", choice.label, option.help, remedy);
    }
  }

  void apply_environment() {
    for (const OptionGroup& group : index_.groups()) {
      for (const Option& option : group.options) {
        if (!option.variable) continue;
        refusals_.attempt([&] {
          if (const auto value = read_variable(option.variable)) store_or_keep(option, *value, option.variable);
        });
      }
    }
    apply_vllm_variables(config_, refusals_);
  }

  Refusals& refusals_;
  Configuration config_;
  OptionIndex index_{config_};
  std::vector<Choice> choices_;
};

}  // namespace

Configuration parse_flags(std::span<const std::string> arguments, Refusals& refusals) {
  Resolver resolver(refusals);
  const Layer flags = FlagReader(resolver.index(), arguments).read(refusals);
  for (const Assignment& flag : flags) {
    if (flag.name != "config" || flag.value == "None") continue;
    const std::string path = flag.value.get<std::string>();
    refusals.attempt([&] { resolver.add(layer_of(read_config_file(path)), path); });
  }
  resolver.add(flags);
  return resolver.resolve();
}

Configuration parse_keywords(const Json& keywords, Refusals& refusals) {
  Resolver resolver(refusals);
  resolver.add(layer_of(to_object(keywords, "the keywords")));
  return resolver.resolve();
}

Configuration parse_flags(std::span<const std::string> arguments) {
  Refusals refusals;
  Configuration config = parse_flags(arguments, refusals);
  refusals.fail_if_any();
  return config;
}

Configuration parse_keywords(const Json& keywords) {
  Refusals refusals;
  Configuration config = parse_keywords(keywords, refusals);
  refusals.fail_if_any();
  return config;
}

}  // namespace outrider
