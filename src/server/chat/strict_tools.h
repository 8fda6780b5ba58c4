#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "grammar/json_schema.h"
#include "outrider/request.h"
#include "server/chat/tools.h"
#include "text/reply/formats.h"
#include "text/reply/reply_parser.h"

namespace outrider::server {

// What the calls that a model chooses to make must keep to: an offered name, and a strict tool's schema.
class StrictTools {
 public:
  // Null if neither a tool's `strict` nor `level`, a value of --tool-strict-level, demands anything.
  static std::shared_ptr<const StrictTools> read(const ToolChoice& choice, std::string_view level);

  // Free text, in which a call that begins can only be valid. Empty if the format has no grammar for these tools.
  std::optional<StructuredOutput> grammar(const reply::CallFormat& format, const Tokenizer& tokenizer,
                                          bool is_in_message) const;
  // Throws InvalidRequest for the first call at fault. A reply that was cut short may end in an unfinished one.
  void check(std::span<const ReplyPiece> pieces, bool is_cut_short) const;

 private:
  void check_call(const std::string& name, const std::string& arguments, bool may_be_unfinished) const;

  std::map<std::string, std::unique_ptr<const grammar::JsonSchema>> schemas_;  // Null for a tool that is not strict.
};

}  // namespace outrider::server
