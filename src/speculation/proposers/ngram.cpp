#include "speculation/proposers/ngram.h"

#include <algorithm>

#include "base/error.h"
#include "speculation/proposers/own_text.h"

namespace outrider {
namespace {

constexpr int kDefaultLongestMatch = 32;

struct NgramTrack : Proposer::Track {
  NgramTrack(const Stream& followed, int shortest, int longest) : Track(followed), text(followed, shortest, longest) {}

  OwnText text;
};

class NgramProposer final : public Proposer {
 public:
  NgramProposer(int shortest, int longest) : shortest_(shortest), longest_(longest) {}

  std::unique_ptr<Track> follow(const Stream& stream, int /*computed*/) override {
    return std::make_unique<NgramTrack>(stream, shortest_, longest_);
  }

  void guess(std::span<Track* const> tracks, std::span<Guess> guesses) override {
    for (std::size_t i = 0; i < tracks.size(); ++i) {
      Votes votes;
      static_cast<NgramTrack&>(*tracks[i]).text.vote(votes);
      guesses[i] = votes.result();
    }
  }

 private:
  int shortest_;
  int longest_;
};

}  // namespace

std::unique_ptr<Proposer> make_ngram_proposer(const SpeculationOptions& options) {
  const int shortest = options.prompt_lookup_min.value_or(1);
  const int longest = options.prompt_lookup_max.value_or(std::max(shortest, kDefaultLongestMatch));
  if (shortest < 1 || longest < shortest) {
    fail("prompt_lookup_min ({}) must be at least 1 and at most prompt_lookup_max ({})", shortest, longest);
  }
  return std::make_unique<NgramProposer>(shortest, longest);
}

}  // namespace outrider
