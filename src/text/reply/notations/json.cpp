#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/json_text.h"
#include "text/reply/notations/notation.h"

namespace outrider::reply {
namespace {

class JsonArguments final : public Notation {
  class Reader final : public ObjectReader {
    Outcome read_object(Scanner& in, CallWriter& out) override { return object_.read(in, out); }

    JsonArgumentsReader object_;
  };

  std::unique_ptr<ArgumentsReader> make_reader(const CallStart& /*start*/) const override {
    return std::make_unique<Reader>();
  }

  Json grammar(const DemandedTool& tool, std::string_view /*closing*/, const FrameGrammar& /*frames*/) const override {
    return tag::json_arguments(tool);
  }

  std::string jinja() const override { return "{{ call.arguments | tojson }}"; }
};

class JsonCall final : public Notation {
 public:
  explicit JsonCall(std::string_view key) : key_(key) {}

 private:
  class Reader final : public ArgumentsReader {
   public:
    explicit Reader(Evidence evidence) : calls_(evidence) {}

    Outcome read(Scanner& in, CallWriter& out) override { return calls_.read(in, out); }

   private:
    JsonCallsReader calls_;
  };

  bool holds_name() const override { return true; }

  std::unique_ptr<ArgumentsReader> make_reader(const CallStart& start) const override {
    return std::make_unique<Reader>(start.evidence);
  }

  Json grammar(const DemandedTool& tool, std::string_view /*closing*/, const FrameGrammar& /*frames*/) const override {
    return tag::sequence({tag::open_json_call(tool, key_), tag::text("}")});
  }

  std::string jinja() const override {
    return "{{ {'name': call.name, " + in_quotes(key_) + ": call.arguments} | tojson }}";
  }

  std::string_view key_;
};

}  // namespace

SharedNotation json_arguments() { return std::make_shared<JsonArguments>(); }

SharedNotation json_call(std::string_view key) { return std::make_shared<JsonCall>(key); }

}  // namespace outrider::reply
