#include "server/chat/sectioned_format.h"

#include <fmt/core.h>

#include <utility>

#include "server/wire/json_values.h"
#include "server/wire/random_id.h"

namespace outrider::server {

bool Section::is_broken_call() const { return kind == Kind::kCall && !parse_object(text); }

std::string SectionedFormat::whole(std::span<const ChoiceDelta> choices, const Usage& usage) {
  add(choices.front().output, nullptr);
  std::string out;
  JsonWriter json(out);
  write_reply(json, usage);
  return out;
}

void SectionedFormat::write_delta(const ChoiceDelta& delta, std::string& out) {
  if (delta.first) stream_start(delta.usage, out);
  add(delta.output, &out);
}

void SectionedFormat::write_end(const Usage& usage, std::string& out) {
  is_over_ = true;
  if (!sections_.empty()) stream_section_end(out);
  stream_end(usage, out);
}

JsonWriter SectionedFormat::begin_event(std::string_view type, std::string& out) {
  out.append("event: ").append(type).append("\ndata: ");
  JsonWriter json(out);
  json.begin_object().field("type", type);
  return json;
}

void SectionedFormat::end_event(JsonWriter& json, std::string& out) {
  json.end_object();
  out += "\n\n";
}

void SectionedFormat::add(OutputDelta delta, std::string* events) {
  std::vector<ReplyPiece> pieces;
  parser_->read(delta, pieces);
  delta.text.clear();
  std::optional<Finish> finish = std::exchange(delta.finish, std::nullopt);
  output_.append(std::move(delta));
  for (const ReplyPiece& piece : pieces) add_piece(piece, events);
  if (finish && sections_.empty() && !output_.tokens.empty()) begin_section(Section::Kind::kText, "", events);
  output_.finish = std::move(finish);
}

void SectionedFormat::add_piece(const ReplyPiece& piece, std::string* events) {
  using Kind = ReplyPiece::Kind;
  if (piece.kind == Kind::kCall) return begin_section(Section::Kind::kCall, piece.text, events);
  if (piece.kind != Kind::kArguments) {
    const Section::Kind kind = piece.kind == Kind::kReasoning ? Section::Kind::kReasoning : Section::Kind::kText;
    if (sections_.empty() || sections_.back().kind != kind) begin_section(kind, "", events);
  }
  sections_.back().text += piece.text;
  if (events) stream_section_text(piece.text, *events);
}

void SectionedFormat::begin_section(Section::Kind kind, std::string function, std::string* events) {
  if (events && !sections_.empty()) stream_section_end(*events);
  sections_.push_back({.kind = kind, .id = random_id(24), .function = std::move(function)});
  if (events) stream_section_start(*events);
}

}  // namespace outrider::server
