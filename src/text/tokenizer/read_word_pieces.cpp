// BERT's vocab.txt, which has a piece on each line.
#include <sstream>

#include "base/files.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {

Pipeline read_word_pieces(const std::filesystem::path& path, const Settings& settings) {
  std::istringstream lines(read_text_file(path));
  return naming_file(path, [&] {
    StringList pieces;
    std::vector<TokenId> ids;
    for (std::string line; std::getline(lines, line);) {
      pieces.push_back(trim_end(line));
      ids.push_back(checked_token_id(std::ssize(ids)));
    }
    Pipeline pipeline{.normalizers = {bert_normalizer(settings.bert)},
                      .pre_tokenizers = {bert_pre_tokenizer()},
                      .model = make_word_piece({std::move(pieces), std::move(ids)}, {})};
    const Vocabulary& vocabulary = pipeline.model->vocabulary();
    for (const char* piece : {"[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"}) {
      if (vocabulary.find(piece) == kNoToken) fail("it lacks {}", piece);
      pipeline.added_tokens.push_back({.content = piece, .special = true});
    }
    const TokenId first = vocabulary.find("[CLS]");
    const TokenId last = vocabulary.find("[SEP]");
    pipeline.frame = {.before = {first}, .after = {last}};
    pipeline.pair_frame = {{first}, {last}, {last}, true};
    pipeline.decoder.add_word_piece(WordPieceOptions().prefix, true);
    return pipeline;
  });
}

}  // namespace outrider::tokenization
