#include "text/tokenizer/pipeline.h"

#include <unordered_map>

#include "base/error.h"
#include "text/tokenizer/growth.h"

namespace outrider::tokenization {
namespace {

// Positions within a word are 32 bits wide, and normalizing may lengthen a text many times over.
constexpr std::size_t kMaxTextBytes = std::size_t{1} << 27;

// Gathers added tokens from all the files that name them, one for each content.
class AddedTokenList {
 public:
  explicit AddedTokenList(const Vocabulary& vocabulary) : vocabulary_(vocabulary), next_id_(vocabulary.size()) {}

  bool knows(const std::string& content) const {
    return places_.contains(content) || vocabulary_.find(content) != kNoToken;
  }

  // Returns the entry for the token's content, which is `token` unless there was one already.
  AddedToken& add(AddedToken token) {
    const auto [place, is_new] = places_.try_emplace(token.content, tokens_.size());
    if (!is_new) return tokens_[place->second];
    if (const TokenId known = vocabulary_.find(token.content); known != kNoToken) token.id = known;
    if (token.id == kNoToken) token.id = checked_token_id(next_id_);
    next_id_ = std::max(next_id_, token.id + 1);
    return tokens_.emplace_back(std::move(token));
  }

  void add_or_update(AddedToken token) {
    AddedToken& entry = add(token);
    token.id = entry.id;
    token.special = token.special || entry.special;
    entry = std::move(token);
  }

  std::vector<AddedToken> take() {
    std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
    return std::move(tokens_);
  }

 private:
  const Vocabulary& vocabulary_;
  std::vector<AddedToken> tokens_;
  std::unordered_map<std::string, std::size_t> places_;
  TokenId next_id_;
};

void choose_bos_and_eos(Pipeline& pipeline, const Settings& settings) {
  if (pipeline.eos_token.empty() && settings.family != Family::kOther) {
    pipeline.eos_token = settings.family == Family::kLlama ? "</s>" : "<|endoftext|>";
    if (settings.family == Family::kLlama) pipeline.bos_token = "<s>";
    if (settings.family == Family::kGpt2) pipeline.bos_token = "<|endoftext|>";
  }
  pipeline.bos_token = settings.bos_token.value_or(pipeline.bos_token);
  pipeline.eos_token = settings.eos_token.value_or(pipeline.eos_token);
}

std::vector<AddedToken> gather_added_tokens(const Pipeline& pipeline, const Settings& settings) {
  AddedTokenList list(pipeline.model->vocabulary());
  for (const AddedToken& token : pipeline.added_tokens) list.add_or_update(token);
  for (const AddedToken& token : settings.added_tokens) list.add_or_update(token);
  for (AddedToken token : settings.unflagged_tokens) {
    token.special = std::any_of(settings.special_tokens.begin(), settings.special_tokens.end(),
                                [&](const AddedToken& special) { return special.content == token.content; });
    token.normalized = !token.special;
    list.add(token);
  }
  for (const AddedToken& token : settings.special_tokens) {
    if (!token.content.empty()) list.add(token);
  }
  for (const std::string& content : {pipeline.bos_token, pipeline.eos_token}) {
    if (list.knows(content)) list.add({.content = content}).special = true;
  }
  return list.take();
}

class PipelineTokenizer final : public Tokenizer {
 public:
  PipelineTokenizer(Pipeline pipeline, const Settings& settings) : pipeline_(std::move(pipeline)) {
    choose_bos_and_eos(pipeline_, settings);
    if (settings.lowers_first) pipeline_.normalizers.insert(pipeline_.normalizers.begin(), lowercase_normalizer());
    const std::vector<AddedToken> added = gather_added_tokens(pipeline_, settings);
    index_added_tokens(added);
    build_matchers(added, settings.split_special_tokens);
    for (TokenId token = 0; token < vocab_size(); ++token) bytes_.push_back(decode_token(token, false));
    if (!pipeline_.bos_token.empty()) bos_ = find(pipeline_.bos_token);
    if (!pipeline_.eos_token.empty()) eos_ = find(pipeline_.eos_token);
    choose_frame(settings);
  }

  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const override {
    if (text.size() > kMaxTextBytes) {
      reject("prompt", "the text has {} bytes, and the tokenizer's limit is {}", text.size(), kMaxTextBytes);
    }
    std::string repaired;
    if (!is_valid_utf8(text)) text = repaired = repair_utf8(text);
    std::vector<TokenId> tokens;
    if (add_special_tokens) tokens = frame_.before;
    raw_matcher_.split({text, true}, tokens, [&](Word word) { encode_raw(word, tokens); });
    if (add_special_tokens) tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
    return tokens;
  }

  TextFrame frame(bool of_pair) const override { return of_pair ? pair_frame_ : frame_; }

  std::string decode(std::span<const TokenId> tokens, const DecodeOptions& options) const override {
    std::string text;
    Utf8Assembler assembler;
    TokenId previous = kNoToken;
    for (const TokenId token : tokens) {
      if (piece(token).empty() || (options.skip_special_tokens && is_special(token))) continue;
      const ReplacementRule rule = replacement_rule(piece(token));
      if (previous == kNoToken) {
        assembler.append(decode_token(token, true), rule, text);
      } else {
        const bool bare = !options.spaces_between_special_tokens && is_special(previous) && is_special(token);
        assembler.append(bare ? piece(token) : bytes(token), rule, text);
      }
      previous = token;
    }
    assembler.flush(text);
    return text;
  }

  int vocab_size() const override { return static_cast<int>(special_.size()); }

  std::string_view piece(TokenId token) const override {
    const std::string_view added = added_.piece(token);
    return added.empty() ? pipeline_.model->vocabulary().piece(token) : added;
  }

  std::string_view bytes(TokenId token) const override { return has(token) ? bytes_[token] : std::string_view(); }

  std::optional<TokenId> find(std::string_view piece) const override {
    TokenId token = added_.find(piece);
    if (token == kNoToken) token = pipeline_.model->vocabulary().find(piece);
    return token == kNoToken ? std::nullopt : std::optional(token);
  }

  bool is_special(TokenId token) const override { return has(token) && special_[token]; }
  std::optional<TokenId> bos_token() const override { return bos_; }
  std::optional<TokenId> eos_token() const override { return eos_; }

 private:
  // The bytes that the stages have been given for one text, and what that would come to if none lengthened it.
  struct Work {
    std::size_t usual;
    std::size_t done = 0;
  };

  bool has(TokenId token) const { return token >= 0 && token < vocab_size(); }

  void index_added_tokens(const std::vector<AddedToken>& added) {
    StringList pieces;
    std::vector<TokenId> ids;
    for (const AddedToken& token : added) {
      pieces.push_back(token.content);
      ids.push_back(token.id);
    }
    added_ = Vocabulary(std::move(pieces), std::move(ids));
    special_.resize(std::max(added_.size(), pipeline_.model->vocabulary().size()));
    for (const AddedToken& token : added) special_[token.id] = token.special;
  }

  void build_matchers(const std::vector<AddedToken>& added, bool split_special_tokens) {
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken token : added) {
      if (token.normalized) {
        std::string spelling = normalize(token.content);
        if (spelling != token.content) normalized_spellings_[token.id] = spelling;
        token.content = std::move(spelling);
      }
      if (token.special && split_special_tokens) continue;
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    raw_matcher_ = AddedTokenMatcher(std::move(raw));
    normalized_matcher_ = AddedTokenMatcher(std::move(normalized));
  }

  void choose_frame(const Settings& settings) {
    if (pipeline_.frame) {
      frame_ = *pipeline_.frame;
    } else {
      if (settings.add_bos_token && bos_) frame_.before = {*bos_};
      if (settings.add_eos_token && eos_) frame_.after = {*eos_};
    }
    pair_frame_ = {frame_.before, frame_.after, frame_.after};
    pair_frame_.between.insert(pair_frame_.between.end(), frame_.before.begin(), frame_.before.end());
    pair_frame_ = pipeline_.pair_frame.value_or(pair_frame_);
    for (const std::vector<TokenId>* side :
         {&frame_.before, &frame_.after, &pair_frame_.before, &pair_frame_.between, &pair_frame_.after}) {
      for (const TokenId token : *side) {
        if (!has(token)) fail("the post-processor adds token {}, which is not in the vocabulary", token);
      }
    }
  }

  std::string normalize(std::string_view text) const {
    std::string result(text);
    for (const Normalizer& normalizer : pipeline_.normalizers) {
      normalizer(result);
      check_growth(text.size(), result.size());
    }
    return result;
  }

  void encode_raw(Word word, std::vector<TokenId>& tokens) const {
    const std::string normalized = normalize(word.text);
    Work work{normalized.size() * (pipeline_.pre_tokenizers.size() + 1)};
    normalized_matcher_.split({normalized, word.begins_text}, tokens,
                              [&](Word part) { encode_from_stage(0, part, work, tokens); });
  }

  void encode_from_stage(std::size_t stage, Word word, Work& work, std::vector<TokenId>& tokens) const {
    check_growth(work.usual, work.done += word.text.size());
    if (stage == pipeline_.pre_tokenizers.size()) return pipeline_.model->encode(word, tokens);
    const auto next = [&](Word part) { encode_from_stage(stage + 1, part, work, tokens); };
    // By reference, so that the sink allocates nothing.
    pipeline_.pre_tokenizers[stage](word, std::cref(next));
  }

  std::string decode_token(TokenId token, bool first) const {
    const auto respelled = normalized_spellings_.find(token);
    const std::string_view spelling = respelled == normalized_spellings_.end() ? piece(token) : respelled->second;
    return spelling.empty() ? std::string() : pipeline_.decoder.decode(spelling, first);
  }

  Pipeline pipeline_;
  Vocabulary added_;
  AddedTokenMatcher raw_matcher_;
  AddedTokenMatcher normalized_matcher_;
  // An added token decodes as what it matches, so Llama 2's "</s>" gives back the space that it took.
  std::unordered_map<TokenId, std::string> normalized_spellings_;
  std::vector<bool> special_;
  StringList bytes_;
  std::optional<TokenId> bos_;
  std::optional<TokenId> eos_;
  TextFrame frame_;
  TextFrame pair_frame_;
};

}  // namespace

std::unique_ptr<const Tokenizer> make_tokenizer(Pipeline pipeline, const Settings& settings) {
  return std::make_unique<PipelineTokenizer>(std::move(pipeline), settings);
}

}  // namespace outrider::tokenization
