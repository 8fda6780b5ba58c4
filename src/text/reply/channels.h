#pragma once

#include <string_view>

#include "text/reply/reasoning.h"

// gpt-oss writes a reply as several messages, each with a header that names its channel and perhaps a recipient.
namespace outrider::reply::harmony {

// The format's names as --reasoning-parser and as --tool-call-parser. Each needs the other.
inline constexpr std::string_view kReasoningParser = "openai_gptoss";
inline constexpr std::string_view kCallParser = "openai";

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kCallBegin = "<|channel|>commentary to=functions.";
// No model can write this, so a message that quotes a call's header is no call.
inline constexpr std::string_view kPassedCallBegin = "\xFF<|channel|>commentary to=functions.";
static_assert(kPassedCallBegin.front() == kQuote);

// Its parser makes reasoning of the analysis channel. The answer gets the other messages without their headers, but a
// function's after kPassedCallBegin, the name and kMessage.
ReasoningFormat reasoning_format();

}  // namespace outrider::reply::harmony
