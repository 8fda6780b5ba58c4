#pragma once

#include <memory>
#include <string>
#include <vector>

#include "outrider/tokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/pre_tokenizers.h"
#include "text/tokenizer/settings.h"

namespace outrider::tokenization {

// The stages of a tokenizer, in the order that text meets them. Every file format is read into one of these.
struct Pipeline {
  std::vector<AddedToken> added_tokens;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  std::unique_ptr<const Model> model;
  std::optional<TextFrame> frame;       // If the format has none, add_bos_token and add_eos_token decide.
  std::optional<TextFrame> pair_frame;  // If the format has none, each text is framed alone.
  Decoder decoder;
  // The format's own choices, for settings that make none.
  std::string bos_token;
  std::string eos_token;
};

std::unique_ptr<const Tokenizer> make_tokenizer(Pipeline pipeline, const Settings& settings);

}  // namespace outrider::tokenization
