#include <fmt/core.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "sampling/validation.h"

namespace outrider::python {
namespace {

// Reads a Python object's attributes, and names the one that has a wrong type.
class Attributes {
 public:
  explicit Attributes(nb::handle object) : object_(object) {}

  // None leaves `target` as it is.
  template <typename T>
  void read(const char* name, T& target, const char* expected) const {
    const nb::object value = object_.attr(name);
    if (value.is_none() || nb::try_cast(value, target)) return;
    throw nb::type_error(fmt::format("{} must be {}, not {:.100}", name, expected, nb::repr(value).c_str()).c_str());
  }

  void read(const char* name, int& target) const { read(name, target, "a 32-bit integer"); }
  void read(const char* name, std::optional<int>& target) const { read(name, target, "a 32-bit integer or None"); }
  void read(const char* name, float& target) const { read(name, target, "a number"); }
  void read(const char* name, bool& target) const { read(name, target, "True or False"); }
  void read(const char* name, std::vector<TokenId>& target) const { read(name, target, "a list of token ids"); }
  void read(const char* name, std::vector<std::string>& target) const { read(name, target, "a list of strings"); }

 private:
  nb::handle object_;
};

void read_choice_of_tokens(const Attributes& given, SamplingParams& params) {
  given.read("n", params.n);
  given.read("best_of", params.best_of);
  given.read("use_beam_search", params.use_beam_search);
  given.read("length_penalty", params.length_penalty);
  given.read("early_stopping", params.early_stopping);
  given.read("seed", params.seed, "a 64-bit integer or None");
  given.read("temperature", params.temperature);
  given.read("top_p", params.top_p);
  given.read("top_k", params.top_k);
  given.read("min_p", params.min_p);
  given.read("repetition_penalty", params.repetition_penalty);
  given.read("presence_penalty", params.presence_penalty);
  given.read("frequency_penalty", params.frequency_penalty);
  given.read("logit_bias", params.logit_bias, "a dict from token ids to numbers");
  given.read("allowed_token_ids", params.allowed_token_ids, "a list of token ids");
  given.read("bad_words", params.bad_words);
  given.read("speculation", params.speculation);
}

void read_stops_and_output(const Attributes& given, SamplingParams& params) {
  given.read("max_tokens", params.max_tokens);
  given.read("min_tokens", params.min_tokens);
  given.read("stop", params.stop);
  given.read("stop_token_ids", params.stop_token_ids);
  given.read("include_stop_str_in_output", params.include_stop_str_in_output);
  given.read("ignore_eos", params.ignore_eos);
  given.read("thinking_token_budget", params.thinking_token_budget);
  given.read("logprobs", params.logprobs);
  given.read("prompt_logprobs", params.prompt_logprobs);
  given.read("logprob_token_ids", params.logprob_token_ids);
  given.read("detokenize", params.detokenize);
  given.read("skip_special_tokens", params.skip_special_tokens);
  given.read("spaces_between_special_tokens", params.spaces_between_special_tokens);
}

SamplingParams read_sampling(nb::handle object, std::optional<StructuredOutput> form) {
  SamplingParams params{.max_tokens = std::nullopt, .structured_output = std::move(form)};
  read_choice_of_tokens(Attributes(object), params);
  read_stops_and_output(Attributes(object), params);
  if (const nb::object repetition = object.attr("repetition_detection"); !repetition.is_none()) {
    const Attributes given(repetition);
    given.read("min_pattern_size", params.repetition_detection.min_pattern_size);
    given.read("max_pattern_size", params.repetition_detection.max_pattern_size);
    given.read("min_count", params.repetition_detection.min_count);
  }
  validate_ranges(params);
  return params;
}

}  // namespace

void bind_sampling(nb::module_& module) {
  using Kind = StructuredOutput::Kind;
  nb::enum_<Kind>(module, "FormKind")
      .value("json", Kind::kJsonSchema)
      .value("regex", Kind::kRegex)
      .value("choice", Kind::kChoice)
      .value("grammar", Kind::kGrammar)
      .value("structural_tag", Kind::kStructuralTag);
  nb::class_<StructuredOutput>(module, "Form").def(nb::init<Kind, std::string, std::vector<std::string>, bool>());
  const nb::class_<SamplingParams> opaque(module, "Sampling");
  module.def(
      "allows_any_whitespace",
      [](const std::optional<std::string>& pattern) {
        return !pattern || allows_any_whitespace(*pattern, "whitespace_pattern");
      },
      nb::arg("pattern").none());
  module.def("read_sampling", read_sampling, nb::arg("params"), nb::arg("form").none());
}

}  // namespace outrider::python
