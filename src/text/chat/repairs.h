#pragma once

#include <bitset>
#include <cstdint>

#include "text/chat/conversation.h"

// Ways to reshape a conversation for a template that takes less than the APIs allow. None loses a text.
namespace outrider::chat {

// From the one that departs most from what the model was trained on, to the one that departs least.
enum Repair : std::uint8_t {
  kToolPreamble,      // The instructions offer the tools.
  kCallsAsText,       // Calls are part of the assistant's text.
  kResultsAsText,     // Results are the user's messages.
  kSystemAsUser,      // The instructions begin the user's first message.
  kStraysAsUser,      // So are a result without a call, and a message of an unknown role.
  kOneSystemMessage,  // Only the first message has instructions.
  kOneCallEach,       // A message has one call, which its result follows.
  kAlternate,         // Empty messages fill the turns that the user or the assistant left out.
  kMergeNeighbours,   // Neighbouring messages of one role are one.
  kJoinParts,         // A message's parts are one.
  kShortCallIds,      // Ids have the nine letters and digits that Mistral's templates insist on.
  kDescribeTools,     // Every tool has a description and parameters, and each of those a description.
  kEmptyToolList,     // Without tools, `tools` is an empty list rather than none.
  kRepairCount,
};

using Repairs = std::bitset<kRepairCount>;

// Throws TemplateError if calls are too large to write.
void apply_repairs(Repairs repairs, Conversation& conversation);

// For a template that predates that role.
void replace_developer_role(Messages& messages);

// Kimi's templates name a call's function only in its id, which must be such as functions.f:0.
void number_call_ids(Messages& messages);

}  // namespace outrider::chat
