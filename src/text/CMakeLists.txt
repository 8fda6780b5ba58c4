pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
# Not through pkg-config, which would also link the trainer.
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)

outrider_library(text
  SOURCES
    detokenizer.cpp
    load_tokenizer.cpp
    tokenizer/added_tokens.cpp
    tokenizer/bpe.cpp
    tokenizer/byte_level.cpp
    tokenizer/decoder.cpp
    tokenizer/json_tables.cpp
    tokenizer/model.cpp
    tokenizer/normalizers.cpp
    tokenizer/oniguruma.cpp
    tokenizer/pattern.cpp
    tokenizer/pipeline.cpp
    tokenizer/pre_tokenizers.cpp
    tokenizer/precompiled.cpp
    tokenizer/read_byte_level.cpp
    tokenizer/read_gguf.cpp
    tokenizer/read_sentencepiece.cpp
    tokenizer/read_tekken.cpp
    tokenizer/read_tokenizer_json.cpp
    tokenizer/read_word_pieces.cpp
    tokenizer/settings.cpp
    tokenizer/unicode.cpp
    tokenizer/unigram.cpp
    tokenizer/vocabulary.cpp
    tokenizer/word_level.cpp
    tokenizer/word_piece.cpp
  PUBLIC outrider_base
  PRIVATE outrider_checkpoint PkgConfig::pcre2 PkgConfig::utf8proc ${SENTENCEPIECE_LIBRARY})

add_subdirectory(chat)
add_subdirectory(jinja)
add_subdirectory(reply)
