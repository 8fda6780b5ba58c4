#include "speculation/proposers/grammar_guide.h"

#include <utility>

namespace outrider {
namespace {

// The text is certain, but the model may cut it into other tokens.
constexpr float kForcedConfidence = 0.95F;

Guess corrected(Guess guess, grammar::Cursor& grammar, std::span<const TokenId> chain) {
  const std::span<const std::uint32_t> allowed = grammar.allowed(chain);
  const auto is_legal = [&](TokenId token) {
    return token != kNoToken && !allowed.empty() && has_token(allowed, token);
  };
  if (!is_legal(guess.runner_up)) guess = {guess.token, guess.confidence};
  if (!is_legal(guess.token)) guess = {guess.runner_up, guess.runner_up_confidence};
  const TokenId forced = grammar.forced(chain);
  if (forced == kNoToken) return guess;
  // A lookup has seen how this text is usually cut.
  return {guess.token != kNoToken ? guess.token : forced, kForcedConfidence};
}

class GrammarGuide final : public Proposer {
 public:
  explicit GrammarGuide(std::unique_ptr<Proposer> lookup) : lookup_(std::move(lookup)) {}

  std::unique_ptr<Track> follow(const Stream& stream, int computed) override {
    return lookup_->follow(stream, computed);
  }

  void guess(std::span<Track* const> tracks, std::span<Guess> guesses) override {
    lookup_->guess(tracks, guesses);
    for (std::size_t i = 0; i < tracks.size(); ++i) {
      const Stream& stream = tracks[i]->stream;
      if (grammar::Cursor* grammar = stream.sampler.grammar())
        guesses[i] = corrected(guesses[i], *grammar, stream.chain);
    }
  }

 private:
  std::unique_ptr<Proposer> lookup_;
};

}  // namespace

std::unique_ptr<Proposer> guide_by_grammar(std::unique_ptr<Proposer> lookup) {
  return std::make_unique<GrammarGuide>(std::move(lookup));
}

}  // namespace outrider
