#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/generation/reply_format.h"
#include "server/wire/json_writer.h"
#include "text/reply/reply_parser.h"

namespace outrider::server {

// A stretch of a reply that is all of one kind: Responses calls it an item, and Messages a block.
struct Section {
  enum class Kind : std::uint8_t { kText, kReasoning, kCall };

  Kind kind;
  std::string id;        // Random letters and digits.
  std::string function;  // Of a call.
  std::string text;      // A call's is its arguments.

  // Whether it is a call whose arguments are not a whole object, and which a client must not run.
  bool is_broken_call() const;
};

// The base of the formats whose reply is one choice, made of sections, and whose events have names.
class SectionedFormat : public ReplyFormat {
 public:
  std::string whole(std::span<const ChoiceDelta> choices, const Usage& usage) override;
  void write_delta(const ChoiceDelta& delta, std::string& out) final;
  void write_end(const Usage& usage, std::string& out) final;

 protected:
  explicit SectionedFormat(std::unique_ptr<ReplyParser> parser) : parser_(std::move(parser)) {}

  // The reply so far. Its text is in the sections, and it has a `finish` only once the last of them is known.
  const OutputDelta& output() const { return output_; }
  const std::vector<Section>& sections() const { return sections_; }
  // Also without a `finish`, if the stream was cancelled.
  bool is_over() const { return is_over_; }

  virtual void write_reply(JsonWriter& json, const Usage& usage) const = 0;

  // The events of a stream. The three in the middle are about the last of the sections.
  virtual void stream_start(const Usage& usage, std::string& out) = 0;
  virtual void stream_section_start(std::string& out) = 0;
  virtual void stream_section_text(std::string_view text, std::string& out) = 0;
  virtual void stream_section_end(std::string& out) = 0;
  virtual void stream_end(const Usage& usage, std::string& out) = 0;

  // Opens an event as far as the inside of its object, and closes it.
  static JsonWriter begin_event(std::string_view type, std::string& out);
  static void end_event(JsonWriter& json, std::string& out);

 private:
  // `events` is null for a reply that is not streamed.
  void add(OutputDelta delta, std::string* events);
  void add_piece(const ReplyPiece& piece, std::string* events);
  void begin_section(Section::Kind kind, std::string function, std::string* events);

  const std::unique_ptr<ReplyParser> parser_;
  OutputDelta output_;
  std::vector<Section> sections_;
  bool is_over_ = false;
};

}  // namespace outrider::server
