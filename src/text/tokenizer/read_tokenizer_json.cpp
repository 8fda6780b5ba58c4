#include "text/tokenizer/json_fields.h"
#include "text/tokenizer/json_tables.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

// Words pass through the stages by recursion.
constexpr std::size_t kMaxPreTokenizers = 256;

std::string text_field(const Json& object, const char* name) { return required_field<std::string>(object, name); }

bool flag(const Json& object, const char* name, bool otherwise) {
  return optional_field<bool>(object, name).value_or(otherwise);
}

[[noreturn]] void unsupported(std::string_view kind, std::string_view type) {
  fail("the {} \"{}\" is not supported", kind, type);
}

// Calls visit(type, component) for a component, or for each member of a Sequence, which lists them under `members`.
void for_each_component(const Json& component, const char* members,
                        const std::function<void(const std::string&, const Json&)>& visit) {
  if (component.is_null()) return;
  const std::string type = text_field(component, "type");
  if (type != "Sequence") return visit(type, component);
  for (const Json& inner : list_field(component, members)) for_each_component(inner, members, visit);
}

Pattern read_pattern(const Json& component) {
  const Json& pattern = member(component, "pattern");
  if (const auto literal = optional_field<std::string>(pattern, "String")) return Pattern::literal(*literal);
  return Pattern::regex(text_field(pattern, "Regex"));
}

SplitBehavior read_behavior(const Json& component) {
  const std::string name = optional_field<std::string>(component, "behavior").value_or("Isolated");
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  unsupported("split behavior", name);
}

PrependScheme read_prepend_scheme(const Json& component) {
  const std::string name = optional_field<std::string>(component, "prepend_scheme").value_or("always");
  if (name == "never" || !flag(component, "add_prefix_space", true)) return PrependScheme::kNever;
  if (name == "always") return PrependScheme::kAlways;
  if (name == "first") return PrependScheme::kFirst;
  unsupported("prepend_scheme", name);
}

std::string character_field(const Json& component, const char* name) {
  std::string text = text_field(component, name);
  if (text.empty() || text.size() != character_size(text.front())) fail("\"{}\" must be one character", name);
  return text;
}

Normalizer read_normalizer(const std::string& type, const Json& fields) {
  if (type == "NFC") return unicode_normalizer(UnicodeForm::kNfc);
  if (type == "NFD") return unicode_normalizer(UnicodeForm::kNfd);
  if (type == "NFKC") return unicode_normalizer(UnicodeForm::kNfkc);
  if (type == "NFKD") return unicode_normalizer(UnicodeForm::kNfkd);
  if (type == "Lowercase") return lowercase_normalizer();
  if (type == "StripAccents") return strip_accents_normalizer();
  if (type == "Strip") return strip_normalizer(flag(fields, "strip_left", true), flag(fields, "strip_right", true));
  if (type == "Prepend") return prepend_normalizer(text_field(fields, "prepend"));
  if (type == "Replace") return replace_normalizer(read_pattern(fields), text_field(fields, "content"));
  if (type == "ByteLevel") return byte_level_normalizer();
  if (type == "BertNormalizer") {
    return bert_normalizer({flag(fields, "clean_text", true), flag(fields, "handle_chinese_chars", true),
                            flag(fields, "lowercase", true), optional_field<bool>(fields, "strip_accents")});
  }
  if (std::string table; type == "Precompiled") {
    if (!decode_base64(text_field(fields, "precompiled_charsmap"), table))
      fail("its precompiled_charsmap is not Base64");
    return precompiled_normalizer(table);
  }
  unsupported("normalizer", type);
}

PreTokenizer read_pre_tokenizer(const std::string& type, const Json& fields) {
  if (type == "Split") {
    return split_pre_tokenizer(read_pattern(fields), read_behavior(fields), flag(fields, "invert", false));
  }
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizer(flag(fields, "add_prefix_space", true), flag(fields, "use_regex", true));
  }
  if (type == "Metaspace") {
    return metaspace_pre_tokenizer(character_field(fields, "replacement"), read_prepend_scheme(fields),
                                   flag(fields, "split", true));
  }
  if (type == "CharDelimiterSplit") {
    return split_pre_tokenizer(Pattern::literal(character_field(fields, "delimiter")), SplitBehavior::kRemoved);
  }
  if (type == "Digits") return digits_pre_tokenizer(flag(fields, "individual_digits", false));
  if (type == "Punctuation") return punctuation_pre_tokenizer(read_behavior(fields));
  if (type == "Whitespace") return whitespace_pre_tokenizer();
  if (type == "WhitespaceSplit") return whitespace_split_pre_tokenizer();
  if (type == "BertPreTokenizer") return bert_pre_tokenizer();
  unsupported("pre-tokenizer", type);
}

void read_decoder(const std::string& type, const Json& fields, Decoder& decoder) {
  if (type == "ByteLevel") return decoder.add_byte_level();
  if (type == "ByteFallback") return decoder.add_byte_fallback();
  if (type == "WordPiece") return decoder.add_word_piece(text_field(fields, "prefix"), flag(fields, "cleanup", true));
  if (type == "Fuse") return decoder.add_fuse();
  if (type == "Replace") return decoder.add_replace(read_pattern(fields), text_field(fields, "content"));
  if (type == "Metaspace") {
    return decoder.add_metaspace(character_field(fields, "replacement"),
                                 read_prepend_scheme(fields) != PrependScheme::kNever);
  }
  if (type == "Strip") {
    return decoder.add_strip(character_field(fields, "content"), required_field<std::size_t>(fields, "start"),
                             required_field<std::size_t>(fields, "stop"));
  }
  unsupported("decoder", type);
}

TextFrame read_template(const Json& fields, bool of_pair) {
  TextFrame frame;
  const int wanted = of_pair ? 2 : 1;
  int texts = 0;
  for (const Json& item : list_field(fields, of_pair ? "pair" : "single")) {
    if (item.contains("Sequence")) {
      frame.marks_second = ++texts == 2 && member(member(item, "Sequence"), "type_id") == 1;
      continue;
    }
    const std::string name = text_field(member(item, "SpecialToken"), "id");
    const Json& token = member(member(fields, "special_tokens"), name.c_str());
    if (token.is_null()) fail("the post-processor's template uses \"{}\" without defining it", name);
    std::vector<TokenId>& place = texts == 0 ? frame.before : texts < wanted ? frame.between : frame.after;
    for (const Json& id : list_field(token, "ids")) place.push_back(read_token_id(id));
  }
  if (!of_pair && texts != 1) fail("the post-processor's template must hold the text once");
  return frame;
}

TextFrame read_post_processor(const std::string& type, const Json& fields, bool of_pair) {
  if (type == "ByteLevel") return {};  // It adjusts only offsets.
  if (type == "TemplateProcessing") return read_template(fields, of_pair);
  if (type != "RobertaProcessing" && type != "BertProcessing") unsupported("post-processor", type);
  const auto id_of = [&](const char* name) {
    const Json& piece_and_id = list_field(fields, name);
    if (piece_and_id.size() != 2) fail("\"{}\" must be a piece and its id", name);
    return read_token_id(piece_and_id.back());
  };
  const bool is_bert = type == "BertProcessing";
  const std::vector<TokenId> between(!of_pair ? 0 : is_bert ? 1 : 2, id_of("sep"));
  return {{id_of("cls")}, between, {id_of("sep")}, of_pair && is_bert};
}

TextFrame read_frame(const Json& post_processor, bool of_pair) {
  TextFrame frame;
  for_each_component(post_processor, "processors", [&](const std::string& type, const Json& fields) {
    const TextFrame outer = read_post_processor(type, fields, of_pair);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.between.insert(frame.between.end(), outer.between.begin(), outer.between.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
    frame.marks_second |= outer.marks_second;
  });
  return frame;
}

std::unique_ptr<Model> read_bpe(const Json& fields, JsonTables tables) {
  BpeOptions options{
      .unknown_piece = optional_field<std::string>(fields, "unk_token"),
      .continuing_subword_prefix = optional_field<std::string>(fields, "continuing_subword_prefix").value_or(""),
      .end_of_word_suffix = optional_field<std::string>(fields, "end_of_word_suffix").value_or(""),
      .fuse_unknown = flag(fields, "fuse_unk", false),
      .byte_fallback = flag(fields, "byte_fallback", false),
      .ignore_merges = flag(fields, "ignore_merges", false)};
  const std::vector<Merge> merges =
      resolve_merges(std::exchange(tables.merge_halves, {}), tables.vocabulary, options.continuing_subword_prefix);
  return make_bpe(std::move(tables.vocabulary), merges, std::move(options));
}

// Early files, GPT-2's among them, do not name their model.
std::string infer_model_type(const Json& fields, const JsonTables& tables) {
  if (!tables.scores.empty()) return "Unigram";
  if (fields.contains("max_input_chars_per_word")) return "WordPiece";
  return tables.merge_halves.size() > 0 || fields.contains("dropout") ? "BPE" : "WordLevel";
}

std::unique_ptr<Model> read_model(const Json& fields, JsonTables tables) {
  const std::string type = optional_field<std::string>(fields, "type").value_or(infer_model_type(fields, tables));
  if (type == "BPE") return read_bpe(fields, std::move(tables));
  if (type == "WordLevel") return make_word_level(std::move(tables.vocabulary), text_field(fields, "unk_token"));
  if (type == "WordPiece") {
    return make_word_piece(std::move(tables.vocabulary),
                           {text_field(fields, "unk_token"), text_field(fields, "continuing_subword_prefix"),
                            required_field<std::size_t>(fields, "max_input_chars_per_word")});
  }
  if (type != "Unigram") unsupported("model", type);
  const Json& unknown = member(fields, "unk_id");
  return make_unigram(std::move(tables.vocabulary), std::move(tables.scores),
                      unknown.is_null() ? kNoToken : read_token_id(unknown), flag(fields, "byte_fallback", false));
}

Pipeline read_pipeline(const Json& root, JsonTables tables) {
  Pipeline pipeline;
  pipeline.model = read_model(member(root, "model"), std::move(tables));
  for (const Json& token : list_field(root, "added_tokens")) {
    pipeline.added_tokens.push_back(read_added_token(token, false));
    pipeline.added_tokens.back().id = read_token_id(member(token, "id"));
  }
  for_each_component(member(root, "normalizer"), "normalizers", [&](const std::string& type, const Json& fields) {
    pipeline.normalizers.push_back(read_normalizer(type, fields));
  });
  for_each_component(member(root, "pre_tokenizer"), "pretokenizers", [&](const std::string& type, const Json& fields) {
    if (pipeline.pre_tokenizers.size() == kMaxPreTokenizers) fail("it has over {} pre-tokenizers", kMaxPreTokenizers);
    pipeline.pre_tokenizers.push_back(read_pre_tokenizer(type, fields));
  });
  pipeline.frame = read_frame(member(root, "post_processor"), false);
  pipeline.pair_frame = read_frame(member(root, "post_processor"), true);
  if (member(root, "decoder").is_null()) pipeline.decoder.add_spaces_between_tokens();
  for_each_component(member(root, "decoder"), "decoders", [&](const std::string& type, const Json& fields) {
    read_decoder(type, fields, pipeline.decoder);
  });
  return pipeline;
}

}  // namespace

Pipeline read_tokenizer_json(const std::filesystem::path& path) {
  Json root;
  JsonTables tables = read_tokenizer_tables(path, root);
  return naming_file(path, [&] { return read_pipeline(root, std::move(tables)); });
}

}  // namespace outrider::tokenization
