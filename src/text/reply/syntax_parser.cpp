#include "text/reply/syntax_parser.h"

#include <map>
#include <utility>

#include "text/reply/call_loop.h"

namespace outrider::reply {
namespace {

// A syntax, with its frames as words.
struct Wording {
  explicit Wording(CallSyntax declared)
      : syntax(std::move(declared)), closing(std::string(syntax.call.end).append(syntax.section.end)) {
    section_begin.insert(section_begin.end(), call_begin.begin(), call_begin.end());
  }

  CallSyntax syntax;
  std::string closing;
  Words section_begin = words_of(syntax.section.begin);  // With its first call's.
  Words separator = words_of(syntax.section.middle);
  Words section_end = words_of(syntax.section.end);
  Words call_begin = words_of(syntax.call.begin);
  Words before_arguments = words_of(syntax.call.middle);
  Words call_end = words_of(syntax.call.end);
};

// The ways in which a call can begin amid content, by their first words, and the marks that may end it.
struct Openings {
  struct Opening {
    std::shared_ptr<const Wording> wording;
    std::span<const std::string_view> words;
  };

  std::map<std::string_view, Opening> by_word;
  Marks words{{}};
  std::string_view bare;    // The one that has none of the format's marks.
  Marks closing_marks{{}};  // Of all the syntaxes, as a model may begin in one and end in another.
};

std::string_view name_in_id(std::string_view id) {
  if (id.starts_with(kCallIdPrefix)) id.remove_prefix(kCallIdPrefix.size());
  const std::size_t colon = id.find_last_not_of("0123456789");
  return colon != std::string_view::npos && id[colon] == ':' ? id.substr(0, colon) : id;
}

class SyntaxParser final : public CallLoop {
 public:
  SyntaxParser(std::shared_ptr<const CallRules> rules, std::shared_ptr<const Openings> openings)
      : CallLoop(std::move(rules)), openings_(std::move(openings)) {}

 private:
  enum class Part : std::uint8_t {
    kOpening,
    kName,
    kBeforeArguments,
    kArguments,
    kCallEnd,
    kSeparator,
    kSectionEnd,
    kRestOfSectionEnd,
  };

  bool find_call() override {
    const std::string_view word = content_until(openings_->words, openings_->bare);
    if (word.empty()) return false;
    const auto& [wording, words] = openings_->by_word.at(word);
    wording_ = wording.get();
    const Evidence without_mark = out_.has_content() ? Evidence::kNone : Evidence::kPosition;
    evidence_ = word == openings_->bare ? without_mark : Evidence::kMark;
    move_to(Part::kOpening, words);
    return true;
  }

  Outcome read_call() override {
    Outcome outcome = Outcome::kYes;
    while (outcome == Outcome::kYes && part_ != Part::kCallEnd) outcome = read_part();
    return outcome;
  }

  Outcome read_part() {
    const Notation& notation = *wording_->syntax.arguments;
    if (const Outcome outcome = take_words(in_, words_); outcome == Outcome::kNo && lacks_only_bracket()) {
      words_ = {};
    } else if (outcome != Outcome::kYes) {
      return outcome;
    }
    switch (part_) {
      case Part::kOpening:
        name_.clear();
        if (!in_.skip_space()) return Outcome::kNotYet;
        return move_to(notation.holds_name() ? Part::kBeforeArguments : Part::kName);
      case Part::kName:
        name_ += in_.take_while([&](char c) { return notation.allows_in_name(c); });
        return in_.is_waiting() ? Outcome::kNotYet : begin_call();
      case Part::kBeforeArguments: {
        const ParameterTypes* types = out_.find_tool(name_);
        arguments_ = notation.make_reader({types != nullptr ? *types : ParameterTypes(), evidence_, wording_->closing});
        return move_to(Part::kArguments);
      }
      default:
        if (const Outcome outcome = arguments_->read(in_, out_); outcome != Outcome::kYes) return outcome;
        out_.end_call();
        return move_to(Part::kCallEnd, wording_->call_end);
    }
  }

  // After its mark, a call in JSON need not stand in a list.
  bool lacks_only_bracket() const {
    return wording_->syntax.arguments->holds_name() && words_.size() == 1 && words_.front() == "[";
  }

  Outcome begin_call() {
    if (wording_->syntax.has_id_for_name) name_ = std::string(name_in_id(name_));
    name_ = std::string(without_trailing_space(name_));
    const bool may_be_prose = evidence_ == Evidence::kNone || name_.find(' ') != std::string::npos;
    if (!out_.may_call(name_) || (may_be_prose && out_.find_tool(name_) == nullptr)) return Outcome::kNo;
    out_.begin_call(name_);
    return move_to(Part::kBeforeArguments, wording_->before_arguments);
  }

  // Any word after a call may be missing. Unless the section ends, another call may follow.
  Outcome read_after_call() override {
    while (true) {
      for (; !words_.empty(); words_ = words_.subspan(1)) {
        const Outcome outcome = take_word(in_, words_.front());
        if (outcome == Outcome::kNotYet) return outcome;
        if (outcome == Outcome::kNo || part_ == Part::kSeparator) continue;
        in_.release();
        if (part_ == Part::kSectionEnd) part_ = Part::kRestOfSectionEnd;
      }
      if (part_ >= Part::kSectionEnd && drop_closing_marks() == Outcome::kNotYet) return Outcome::kNotYet;
      if (part_ == Part::kRestOfSectionEnd) return Outcome::kNo;
      if (part_ == Part::kSectionEnd) return move_to(Part::kOpening, wording_->call_begin);
      part_ == Part::kCallEnd ? move_to(Part::kSeparator, wording_->separator)
                              : move_to(Part::kSectionEnd, wording_->section_end);
    }
  }

  Outcome drop_closing_marks() {
    while (true) {
      in_.skip_space();
      const Outcome outcome = in_.take_one_of(openings_->closing_marks).outcome;
      if (outcome != Outcome::kYes) return outcome;
      in_.release();
      part_ = Part::kRestOfSectionEnd;
    }
  }

  Outcome move_to(Part part, std::span<const std::string_view> words = {}) {
    part_ = part;
    words_ = words;
    return Outcome::kYes;
  }

  std::shared_ptr<const Openings> openings_;
  const Wording* wording_ = nullptr;
  Evidence evidence_ = Evidence::kMark;
  Part part_ = Part::kOpening;
  std::span<const std::string_view> words_;  // Those of the part that have yet to come.
  std::string name_;
  std::unique_ptr<ArgumentsReader> arguments_;
};

}  // namespace

CallParserMaker parser_maker_for(const Words& marks, const std::vector<CallSyntax>& syntaxes) {
  const auto openings = std::make_shared<Openings>();
  const auto has_mark = [&](std::string_view word) {
    return std::ranges::any_of(marks, [=](std::string_view mark) { return word.find(mark) != std::string_view::npos; });
  };
  Words closing_marks;
  for (const CallSyntax& syntax : syntaxes) {
    const auto wording = std::make_shared<const Wording>(syntax);
    for (const Words& end : {wording->call_end, wording->section_end})
      std::ranges::copy_if(end, std::back_inserter(closing_marks), has_mark);
    openings->by_word[wording->section_begin.front()] = {wording, wording->section_begin};
    if (syntax.may_omit_section) openings->by_word[wording->call_begin.front()] = {wording, wording->call_begin};
  }
  Words words;
  for (const auto& opening : openings->by_word) {
    const std::string_view word = words.emplace_back(opening.first);
    if (!has_mark(word)) openings->bare = word;
  }
  openings->closing_marks = Marks(std::move(closing_marks));
  openings->words = Marks(std::move(words));
  return [openings](std::shared_ptr<const CallRules> rules) {
    return std::make_unique<SyntaxParser>(std::move(rules), openings);
  };
}

}  // namespace outrider::reply
