#include "engine/output/stop_strings.h"

#include <algorithm>
#include <utility>

#include "text/reply/think_tags.h"

namespace outrider {

StopStrings::StopStrings(const SamplingParams& params)
    : stops_(params.stop), include_match_(params.include_stop_str_in_output) {
  if (stops_.empty()) return;
  if (params.reasoning_rules) {
    reasoning_ = params.reasoning_rules->make_parser();
  } else if (const auto& marks = params.reasoning) {
    reasoning_ = reply::rules_between(marks->begin, marks->end, marks->is_open).make_parser();
  }
}

StopStrings::~StopStrings() = default;

const std::string* StopStrings::append(std::string_view text, bool may_stop, bool is_last) {
  if (!reasoning_) return append_answer(text, may_stop);
  for (const reply::Stretch& stretch : reasoning_->split(text, is_last)) {
    if (!stretch.is_answer) {
      ready_.append(std::exchange(held_, {})).append(stretch.text);
    } else if (const std::string* stop = append_answer(stretch.text, may_stop)) {
      return stop;
    }
  }
  return nullptr;
}

const std::string* StopStrings::append_answer(std::string_view text, bool may_stop) {
  const std::size_t old_size = held_.size();
  held_ += text;
  for (const std::string& stop : may_stop ? stops_ : stops_.first(0)) {
    const std::size_t match = held_.find(stop, old_size - std::min(old_size, stop.size() - 1));
    if (match == std::string::npos) continue;
    held_.resize(include_match_ ? match + stop.size() : match);
    return &stop;
  }
  std::string_view ending = held_;
  const auto begins_with_ending = [&](const std::string& stop) {
    return stop.size() > ending.size() && stop.starts_with(ending);
  };
  while (!ending.empty() && std::ranges::none_of(stops_, begins_with_ending)) ending.remove_prefix(1);
  const std::size_t safe = held_.size() - ending.size();
  ready_.append(held_, 0, safe);
  held_.erase(0, safe);
  return nullptr;
}

std::string StopStrings::take(bool at_end) {
  if (at_end) ready_ += std::exchange(held_, {});
  return std::exchange(ready_, {});
}

}  // namespace outrider
