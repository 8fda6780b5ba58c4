#include "grammar/grammar_cache.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <mutex>

#include "base/environment_number.h"
#include "base/error.h"
#include "base/log.h"
#include "grammar/compiler.h"
#include "grammar/xgrammar/parser_process.h"

namespace outrider::grammar {
namespace {

constexpr const char* kField = "structured_outputs";
constexpr std::size_t kLargestSource = std::size_t{1} << 20;
constexpr double kDefaultSeconds = 30;
constexpr std::size_t kMostGrammars = 1024;
constexpr std::size_t kMostBytes = std::size_t{256} << 20;
// A form that ran out of time or memory may have met a busy machine. It is tried again after this many time limits.
constexpr double kLimitsUntilRetry = 4;

using Clock = std::chrono::steady_clock;

std::vector<std::string> texts_of(const Alphabet& alphabet) {
  std::vector<std::string> texts(alphabet.size);
  for (TokenId token = 0; token < alphabet.size; ++token) {
    if (alphabet.shows_special_tokens || !alphabet.tokenizer->is_special(token))
      texts[token] = alphabet.tokenizer->bytes(token);
  }
  return texts;
}

std::string key_of(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning) {
  std::string key = fmt::format("{} {} {} ", static_cast<int>(output.kind), output.any_whitespace,
                                reasoning ? 1 + reasoning->is_open : 0);
  const auto add = [&](const std::string& text) { key += fmt::format("{}:{}", text.size(), text); };
  if (reasoning) add(reasoning->begin);
  if (reasoning) add(reasoning->end);
  add(output.source);
  std::ranges::for_each(output.choices, add);
  return key;
}

// The compiler for one alphabet, which is made by the first caller that needs it.
struct Language {
  std::weak_ptr<const Tokenizer> tokenizer;
  Alphabet alphabet;  // Without the tokenizer, which an unloaded adapter must be able to free.
  std::mutex mutex;
  std::optional<Compiler> compiler;

  bool serves(const Alphabet& other) const {
    return tokenizer.lock() == other.tokenizer && alphabet.size == other.size &&
           alphabet.end_tokens == other.end_tokens && alphabet.shows_special_tokens == other.shows_special_tokens;
  }
};

struct Entry {
  std::shared_ptr<Language> language;
  std::string key;
  std::size_t bytes = 0;  // The cache's mutex guards these three, and the entry's the last two.
  bool is_ready = false;
  std::optional<Clock::time_point> expiry;
  std::mutex mutex;
  std::shared_ptr<const Grammar> grammar;
  std::string refusal;  // So that a costly form, sent many times, is paid for once.

  bool has_expired() const { return expiry && Clock::now() >= *expiry; }
};

}  // namespace

class GrammarCache::Impl {
 public:
  bool has(const Demand& demand) {
    const std::string key = key_of(demand.output, demand.reasoning);
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(entries_, [&](const std::shared_ptr<Entry>& entry) {
      return entry->is_ready && !entry->has_expired() && entry->key == key && entry->language->serves(demand.alphabet);
    });
  }

  std::shared_ptr<const Compiled> get(const Demand& demand) {
    const auto& [output, reasoning, alphabet] = demand;
    std::string key = key_of(output, reasoning);
    if (key.size() > kLargestSource) fail("it may have at most {} bytes", kLargestSource);
    if (alphabet.end_tokens.empty()) fail("the model has no end-of-sequence token to end it with");
    const std::shared_ptr<Entry> entry = find(std::move(key), alphabet);
    const std::scoped_lock lock(entry->mutex);
    if (!entry->grammar && entry->refusal.empty()) compile(*entry, demand);
    if (!entry->grammar) throw Error(entry->refusal);
    return std::shared_ptr<const Compiled>(new Compiled{entry->grammar});
  }

 private:
  std::shared_ptr<Entry> find(std::string key, const Alphabet& alphabet) {
    const std::scoped_lock lock(mutex_);
    trim();
    std::shared_ptr<Language> language;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (!(*entry)->language->serves(alphabet)) continue;
      language = (*entry)->language;
      if ((*entry)->key != key) continue;
      entries_.splice(entries_.begin(), entries_, entry);
      return *entry;
    }
    if (!language) {
      language = std::make_shared<Language>();
      language->tokenizer = alphabet.tokenizer;
      language->alphabet = {nullptr, alphabet.size, alphabet.end_tokens, alphabet.shows_special_tokens};
    }
    Entry& entry = *entries_.emplace_front(std::make_shared<Entry>());
    entry.language = std::move(language);
    entry.bytes = key.size();
    entry.key = std::move(key);
    return entries_.front();
  }

  // The latest grammar stays whatever its size.
  void trim() {
    std::size_t count = 0;
    std::size_t bytes = 0;
    entries_.remove_if([&](const std::shared_ptr<Entry>& entry) {
      bytes += entry->bytes + (entry->is_ready && entry->grammar ? entry->grammar->matcher_bytes.load() : 0);
      return entry->language->tokenizer.expired() || entry->has_expired() ||
             (++count > 1 && (count >= kMostGrammars || bytes > kMostBytes));
    });
  }

  void compile(Entry& entry, const Demand& demand) {
    const Compiler& compiler = compiler_of(*entry.language, demand.alphabet);
    std::optional<Clock::time_point> expiry;
    try {
      entry.grammar = compiler.compile(demand.output, demand.reasoning, *demand.alphabet.tokenizer);
    } catch (const OverBudget& error) {
      entry.refusal = error.what();
      expiry = Clock::now() +
               std::chrono::round<Clock::duration>(std::chrono::duration<double>(kLimitsUntilRetry * seconds_));
    } catch (const std::bad_alloc&) {
      throw;  // There may be room next time.
    } catch (const ParserFailure&) {
      throw;
    } catch (const std::exception& error) {
      entry.refusal = fmt::format("{:.1024}", error.what());
    }
    const std::size_t bytes = entry.grammar ? entry.grammar->network.bytes() : entry.refusal.size();
    const std::scoped_lock lock(mutex_);
    entry.bytes += bytes;
    entry.is_ready = true;
    entry.expiry = expiry;
  }

  const Compiler& compiler_of(Language& language, const Alphabet& alphabet) const {
    const std::scoped_lock lock(language.mutex);
    if (!language.compiler) language.compiler.emplace(texts_of(alphabet), alphabet.end_tokens, seconds_);
    return *language.compiler;
  }

  const double seconds_ = environment_number("OUTRIDER_GRAMMAR_TIMEOUT").value_or(kDefaultSeconds);
  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  // The latest first.
};

GrammarCache::GrammarCache() : impl_(std::make_unique<Impl>()) {}

GrammarCache::~GrammarCache() = default;

bool GrammarCache::has(const Demand& demand) const { return impl_->has(demand); }

std::shared_ptr<const Compiled> GrammarCache::get(const Demand& demand) {
  try {
    return impl_->get(demand);
  } catch (const ParserFailure& failure) {
    log::error("{}", failure.what());
    throw;
  } catch (const std::exception& error) {
    reject(kField, "The structured output is refused: {:.1024}", error.what());
  }
}

}  // namespace outrider::grammar
