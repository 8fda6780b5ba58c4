#include "text/reply/channels.h"

#include <utility>

namespace outrider::reply::harmony {
namespace {

constexpr std::string_view kNextMessage = "<|start|>assistant";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kFunctions = "functions.";

enum class Purpose : std::uint8_t { kReasoning, kPreamble, kFinal, kCall };

struct Header {
  Purpose purpose = Purpose::kFinal;
  std::string_view function;
};

std::string_view word_after(std::string_view mark, std::string_view text) {
  const std::size_t place = text.find(mark);
  if (place == std::string_view::npos) return {};
  text.remove_prefix(place + mark.size());
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  return text.substr(0, std::ranges::find_if_not(text, is_name_character) - text.begin());
}

// The tools with which the model was trained. No client offers them, so what it says to them is only thought.
bool is_built_in(std::string_view recipient) {
  const std::string_view tool = recipient.substr(0, recipient.find('.'));
  return tool == "browser" || tool == "container" || tool == "python";
}

// The recipient may come before or after the channel, and models sometimes leave out its namespace.
Header read_header(std::string_view text) {
  std::string_view recipient = word_after(kRecipient, text);
  if (is_built_in(recipient)) return {Purpose::kReasoning};
  if (!recipient.empty() && recipient != "assistant") {
    if (recipient.starts_with(kFunctions)) recipient.remove_prefix(kFunctions.size());
    return {Purpose::kCall, recipient};
  }
  const std::string_view channel = word_after(kChannel, text);
  return {channel == "analysis" ? Purpose::kReasoning : channel == "commentary" ? Purpose::kPreamble : Purpose::kFinal};
}

// Whether an unfinished header has only what any header has, so that dropping it loses nothing.
bool says_nothing(std::string_view header) {
  static const Marks kUsual({kStart, kChannel, kConstrain, kMessage, kRecipient, kFunctions, "assistant", "analysis",
                             "commentary", "final", "json"});
  Scanner in;
  in.append(header);
  Outcome outcome = Outcome::kYes;
  while (outcome == Outcome::kYes && in.skip_space()) outcome = in.take_one_of(kUsual).outcome;
  return outcome != Outcome::kNo;
}

class ChannelParser final : public ReasoningParser {
 public:
  ChannelParser(const ReasoningRules& rules, std::unique_ptr<TextParser> answer)
      : ReasoningParser(rules),
        is_shown_(rules.is_shown),
        precedes_grammar_(rules.precedes_grammar),
        answer_(std::move(answer)) {
    if (!rules.starts_inside) return;
    state_ = State::kText;
    purpose_ = Purpose::kReasoning;
  }

  void push(std::string_view text, std::vector<ReplyPiece>& pieces) override {
    in_.append(text);
    while (step(pieces)) {
    }
  }

  void finish(std::vector<ReplyPiece>& pieces) override {
    in_.take(in_.rest().size());
    if (state_ == State::kHeader) {
      write_broken_header(pieces);
    } else {
      if (state_ == State::kBetween) begin_message(Purpose::kFinal);
      write(release_text(), pieces);
    }
    answer_->finish(pieces);
  }

 private:
  enum class State : std::uint8_t { kBetween, kHeader, kText, kAfterEnd };

  bool is_inside() const override { return state_ == State::kText && purpose_ == Purpose::kReasoning; }
  std::string_view release_text() { return is_inside() ? release_other() : release_answer(); }

  bool step(std::vector<ReplyPiece>& pieces) {
    switch (state_) {
      case State::kBetween:
        return read_between();
      case State::kHeader:
        return read_in_header(pieces);
      case State::kText:
        return read_text(pieces);
      default:
        return read_after_end();
    }
  }

  // Text without a header is the answer, as when the prompt has begun that.
  bool read_between() {
    static const Marks kMarks({kStart, kChannel, kConstrain, kMessage, kRecipient, kEnd, kCall, kReturn});
    in_.skip_space();
    const Outcome outcome = kMarks.match(in_.rest()).outcome;
    if (outcome == Outcome::kYes) state_ = State::kHeader;
    if (outcome == Outcome::kNo) begin_message(Purpose::kFinal);
    return outcome != Outcome::kNotYet;
  }

  bool read_in_header(std::vector<ReplyPiece>& pieces) {
    static const Marks kMarks({kMessage, kEnd, kCall, kReturn});
    const std::string_view mark = in_.take_until(kMarks).mark;
    if (mark.empty()) return false;
    if (mark == kMessage) {
      const Header header = read_header(release_other());
      begin_message(header.purpose);
      if (purpose_ == Purpose::kCall)
        write(std::string(kPassedCallBegin).append(header.function).append(kMessage), pieces);
    } else {
      write_broken_header(pieces);
      state_ = State::kBetween;
    }
    in_.take(mark.size());
    release_other();
    return true;
  }

  // A model may forget the end mark of what comes before its answer or its call, so there a whole header counts too.
  bool read_text(std::vector<ReplyPiece>& pieces) {
    static const Marks kNone(std::vector<std::string_view>{});
    static const Marks kEnds({kEnd, kCall, kReturn});
    static const Marks kEndsOrHeaders(
        {kEnd, kCall, kReturn, "<|start|>assistant<|channel|>", "<|start|>assistant<|message|>",
         "<|start|>assistant to=", "<|channel|>analysis<|message|>", "<|channel|>commentary<|message|>",
         "<|channel|>commentary to=", "<|channel|>final<|message|>", "<|channel|>final <|constrain|>"});
    const bool is_last = purpose_ == Purpose::kFinal || purpose_ == Purpose::kCall;
    const Marks& marks = precedes_grammar_ ? (is_inside() ? kEnds : kNone) : (is_last ? kEnds : kEndsOrHeaders);
    const std::string_view mark = in_.take_until(marks).mark;
    write(release_text(), pieces);
    if (mark.empty()) return false;
    state_ = in_.take_one_of(kEnds).outcome == Outcome::kYes ? State::kAfterEnd : State::kHeader;
    return true;
  }

  bool read_after_end() {
    const bool has_more = in_.skip_space();
    release_other();
    if (has_more) state_ = State::kBetween;
    return has_more;
  }

  void begin_message(Purpose purpose) {
    state_ = State::kText;
    purpose_ = purpose;
    is_message_empty_ = true;
  }

  void write_broken_header(std::vector<ReplyPiece>& pieces) {
    const std::string_view header = release_other();
    if (says_nothing(header)) return;
    begin_message(read_header(header).purpose == Purpose::kReasoning ? Purpose::kReasoning : Purpose::kFinal);
    write(header, pieces);
  }

  // A line break parts two messages that go to the same field.
  void write(std::string_view text, std::vector<ReplyPiece>& pieces) {
    if (text.empty()) return;
    const bool is_reasoning = purpose_ == Purpose::kReasoning;
    const auto pass_on = [&](std::string_view part) {
      if (!is_reasoning) answer_->push(part, pieces);
      if (is_reasoning && is_shown_) add_piece(ReplyPiece::Kind::kReasoning, part, pieces);
    };
    if (std::exchange(is_message_empty_, false) && purpose_ != Purpose::kCall &&
        std::exchange(is_reasoning ? has_reasoning_ : has_content_, true)) {
      pass_on("\n");
    }
    pass_on(text);
  }

  bool is_shown_;
  bool precedes_grammar_;
  std::unique_ptr<TextParser> answer_;
  State state_ = State::kBetween;
  Purpose purpose_ = Purpose::kFinal;
  bool is_message_empty_ = true;
  bool has_reasoning_ = false;
  bool has_content_ = false;
};

}  // namespace

ReasoningFormat reasoning_format() {
  return {.make_parser = make_reasoning_parser<ChannelParser>,
          .begin = "<|channel|>analysis<|message|>",
          .end = kEnd,
          .marks = {kStart, kChannel, kConstrain, kMessage, kEnd, kCall, kReturn},
          .next_message = kNextMessage,
          .answer_header = "<|channel|>final<|message|>",
          .last_marks = {kCall, kReturn}};
}

}  // namespace outrider::reply::harmony
