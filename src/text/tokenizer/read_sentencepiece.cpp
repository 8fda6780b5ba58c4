#include <sentencepiece_processor.h>

#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

// The library has no switch for its leading space. But a field appended to a serialized message overrides the
// earlier one, and these bytes say `normalizer_spec { add_dummy_prefix: false }`.
constexpr std::string_view kWithoutDummyPrefix("\x1A\x02\x18\x00", 4);

std::unique_ptr<const Processor> load(const std::string& content) {
  auto processor = std::make_unique<Processor>();
  if (!processor->LoadFromSerializedProto(content).ok()) fail("it is not a whole SentencePiece model or tiktoken file");
  return processor;
}

bool adds_dummy_prefix(const Processor& processor) {
  const std::vector<std::string> pieces = processor.EncodeAsPieces("a");
  return !pieces.empty() && pieces.front().starts_with(kMetaspace);
}

Vocabulary read_vocabulary(const Processor& processor) {
  StringList pieces;
  std::vector<TokenId> ids;
  for (int id = 0; id < processor.GetPieceSize(); ++id) {
    if (!is_valid_utf8(processor.IdToPiece(id))) fail("piece {} is not valid UTF-8", id);
    pieces.push_back(processor.IdToPiece(id));
    ids.push_back(checked_token_id(id));
  }
  return {std::move(pieces), std::move(ids)};
}

class SentencePiece final : public Model {
 public:
  // `plain` is absent if every word gets the model's own treatment. Otherwise it adds no leading space, and `model`
  // serves only for the word that begins the text.
  SentencePiece(std::unique_ptr<const Processor> model, std::unique_ptr<const Processor> plain)
      : Model(read_vocabulary(*model)), model_(std::move(model)), plain_(std::move(plain)) {}

  void encode(Word word, std::vector<TokenId>& tokens) const override {
    const bool needs_space = word.begins_text && !word.text.starts_with(' ') && !word.text.starts_with(kMetaspace);
    const Processor& processor = plain_ && !needs_space ? *plain_ : *model_;
    std::vector<int> ids;
    const auto status = processor.Encode(word.text, &ids);
    if (!status.ok()) reject("prompt", "SentencePiece cannot encode this text: {}", status.message());
    tokens.insert(tokens.end(), ids.begin(), ids.end());
  }

 private:
  std::unique_ptr<const Processor> model_;
  std::unique_ptr<const Processor> plain_;
};

}  // namespace

Decoder sentencepiece_decoder(bool adds_space) {
  Decoder decoder;
  decoder.add_replace(Pattern::literal(std::string(kMetaspace)), " ");
  decoder.add_byte_fallback();
  decoder.add_fuse();
  if (adds_space) decoder.add_strip(" ", 1, 0);
  return decoder;
}

Pipeline read_sentencepiece(const std::string& content, const Settings& settings) {
  const auto load_plain = [&] { return load(std::string(content).append(kWithoutDummyPrefix)); };
  std::unique_ptr<const Processor> model = settings.add_prefix_space.value_or(true) ? load(content) : load_plain();
  const bool adds_space = adds_dummy_prefix(*model);

  Pipeline pipeline;
  for (int id = 0; id < model->GetPieceSize(); ++id) {
    if (model->IsControl(id) || model->IsUnknown(id)) {
      pipeline.added_tokens.push_back({.content = model->IdToPiece(id), .id = id, .special = true});
    }
  }
  if (model->bos_id() >= 0) pipeline.bos_token = model->IdToPiece(model->bos_id());
  if (model->eos_id() >= 0) pipeline.eos_token = model->IdToPiece(model->eos_id());
  pipeline.model =
      std::make_unique<SentencePiece>(std::move(model), adds_space && !settings.legacy ? load_plain() : nullptr);
  pipeline.decoder = sentencepiece_decoder(adds_space);
  return pipeline;
}

}  // namespace outrider::tokenization
