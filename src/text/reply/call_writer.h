#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/call_rules.h"
#include "text/reply/scanner.h"
#include "text/reply/text_parser.h"

namespace outrider::reply {

// Turns what a format finds into pieces. It releases the scanner's text only once that has been passed on as part of a
// call, so whatever proves to be no call can still become content. Space that only frames calls is dropped.
class CallWriter {
 public:
  CallWriter(Scanner& in, std::shared_ptr<const CallRules> rules) : in_(in), rules_(std::move(rules)) {}

  // Null for a tool that the request does not offer.
  const ParameterTypes* find_tool(std::string_view name) const;
  bool may_call(std::string_view name) const;
  bool has_content() const { return has_content_; }
  bool has_quoted_mark() const { return has_quoted_mark_; }

  void begin_call(std::string_view name);
  void add_arguments(std::string_view json);
  void end_call();
  // Makes content of all that the scanner holds, and forgets the open call.
  void write_as_content();
  void finish();

  void move_pieces_to(std::vector<ReplyPiece>& pieces);

 private:
  void commit();

  Scanner& in_;
  std::shared_ptr<const CallRules> rules_;
  std::vector<ReplyPiece> pieces_;
  std::string name_;  // These two are what the open call has yet to pass on.
  std::string arguments_;
  std::string space_;  // Waits for more content.
  int calls_ = 0;
  bool has_content_ = false;
  bool has_quoted_mark_ = false;  // In the content.
};

}  // namespace outrider::reply
