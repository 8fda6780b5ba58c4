#include "base/error.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

namespace outrider::tokenization {
namespace {

// An unknown character scores this far below the worst piece, as in SentencePiece.
constexpr double kUnknownPenalty = 10;

// Finds the segmentation with the highest total score, by Viterbi's algorithm.
class Unigram final : public Model {
 public:
  Unigram(Vocabulary pieces, std::vector<double> scores, TokenId unknown, bool byte_fallback)
      : Model(std::move(pieces)),
        scores_(std::move(scores)),
        unknown_score_(*std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty),
        unknown_(unknown),
        fallback_(vocabulary(), byte_fallback) {
    std::vector<PrefixIndex::Entry> entries;
    for (TokenId id = 0; id < vocabulary().size(); ++id) {
      const std::string_view piece = vocabulary().piece(id);
      if (vocabulary().find(piece) == id) entries.push_back({piece, id});
    }
    index_ = PrefixIndex(std::move(entries));
  }

  void encode(Word word, std::vector<TokenId>& tokens) const override {
    const std::vector<Step> best = best_steps(word.text);
    const auto first = std::ssize(tokens);
    for (std::size_t end = word.text.size(); end > 0;) {
      std::size_t begin = end - best[end].size;
      if (best[end].token == unknown_) {
        while (begin > 0 && best[begin].token == unknown_) begin -= best[begin].size;
        append_unknown_reversed(word.text.substr(begin, end - begin), tokens);
      } else {
        tokens.push_back(best[end].token);
      }
      end = begin;
    }
    std::reverse(tokens.begin() + first, tokens.end());
  }

 private:
  // The last token of the best segmentation that ends at some byte.
  struct Step {
    double total = 0;
    std::uint32_t size = 0;
    TokenId token = kNoToken;
  };

  std::vector<Step> best_steps(std::string_view text) const {
    check_unbroken_length(text);
    std::vector<Step> best(text.size() + 1);
    for (std::size_t at = 0; at < text.size(); at += character_size(text[at])) {
      const auto offer = [&](std::size_t size, TokenId token, double score) {
        const Step step{best[at].total + score, static_cast<std::uint32_t>(size), token};
        if (Step& held = best[at + size]; held.size == 0 || step.total > held.total) held = step;
      };
      const std::size_t character = character_size(text[at]);
      bool known = false;
      index_.for_each_prefix(text.substr(at), [&](const PrefixIndex::Entry& entry) {
        offer(entry.key.size(), entry.value, scores_[entry.value]);
        known = known || entry.key.size() == character;
      });
      if (!known) offer(character, unknown_, unknown_score_);
    }
    return best;
  }

  void append_unknown_reversed(std::string_view run, std::vector<TokenId>& tokens) const {
    if (const TokenId token = vocabulary().find(run); token != kNoToken) {
      tokens.push_back(token);
    } else if (fallback_.covers(run)) {
      for (std::size_t left = run.size(); left > 0; --left) tokens.push_back(fallback_.token(run[left - 1]));
    } else {
      tokens.push_back(require_unknown_token(unknown_));
    }
  }

  std::vector<double> scores_;
  double unknown_score_;
  TokenId unknown_;
  ByteFallback fallback_;
  PrefixIndex index_;
};

}  // namespace

std::unique_ptr<Model> make_unigram(Vocabulary vocabulary, std::vector<double> scores, TokenId unknown,
                                    bool byte_fallback) {
  if (scores.empty() || std::ssize(scores) != vocabulary.size()) fail("a Unigram model needs a score for each piece");
  if (unknown >= vocabulary.size()) fail("unk_id {} is not in the vocabulary", unknown);
  return std::make_unique<Unigram>(std::move(vocabulary), std::move(scores), unknown, byte_fallback);
}

}  // namespace outrider::tokenization
