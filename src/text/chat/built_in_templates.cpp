// The English in these is what DeepSeek's models were trained with, so it is theirs to the letter.
#include "text/chat/built_in_templates.h"

namespace outrider::chat {
namespace {

constexpr std::string_view kDsmlMacros = R"jinja(
{%- macro schemas() %}{{ tools | map(attribute='function') | map('tojson') | join('\n') }}{% endmacro %}
{%- macro calls_of(message, section) %}
  {%- if message.tool_calls %}
    {{- '\n\n<｜DSML｜' ~ section ~ '>\n' }}
    {%- for call in message.tool_calls %}
      {{- '<｜DSML｜invoke name="' ~ call.function.name ~ '">\n' }}
      {%- for key, value in call.function.arguments | items %}
        {{- ('' if loop.first else '\n') ~ '<｜DSML｜parameter name="' ~ key ~ '" string="' }}
        {{- 'true">' ~ value if value is string else 'false">' ~ value | tojson }}
        {{- '</｜DSML｜parameter>' }}
      {%- endfor %}
      {{- '\n</｜DSML｜invoke>\n' }}
    {%- endfor %}
    {{- '</｜DSML｜' ~ section ~ '>' }}
  {%- endif %}
{%- endmacro %}
)jinja";

constexpr std::string_view kDeepSeekV32 = R"jinja(
{%- set thinks = thinking or enable_thinking %}
{%- set state = namespace(last_user=-1) %}
{%- for message in messages %}
  {%- if message.role in ['user', 'developer'] %}{% set state.last_user = loop.index0 %}{% endif %}
{%- endfor %}
{{- '<｜begin▁of▁sentence｜>' }}
{%- if tools %}


## Tools
You have access to a set of tools you can use to answer the user's question.
You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of your reply to the user:
<｜DSML｜function_calls>
<｜DSML｜invoke name="$FUNCTION_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$FUNCTION_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜function_calls>
String and scalar parameters should be specified as is without any escaping or quotes, while lists and objects should use JSON format. The "string" attribute should be set to "true" for string type parameters and "false" for other types (numbers, booleans, arrays, objects).
If the thinking_mode is enabled, then after function results you should strongly consider outputting a thinking block. Here is an example:
<｜DSML｜function_calls>
...
</｜DSML｜function_calls>
<function_results>
...
</function_results>
<think>...thinking about results</think>
Here are the functions available in JSONSchema format:
<functions>
{{ schemas() }}
</functions>
{% endif %}
{%- for message in messages %}
  {%- set keeps_reasoning = thinks and loop.index0 >= state.last_user %}
  {%- set mark = '<think>' if keeps_reasoning else '</think>' %}
  {%- if message.role == 'system' %}
    {{- message.content }}
  {%- elif message.role == 'user' %}
    {{- '<｜User｜>' ~ message.content ~ '<｜Assistant｜>' ~ mark }}
  {%- elif message.role == 'developer' %}
    {{- "<｜User｜>\n\n# The user's message is: " ~ message.content ~ '<｜Assistant｜>' ~ mark }}
  {%- elif message.role == 'tool' %}
    {%- if loop.first or loop.previtem.role != 'tool' %}{{ '\n\n<function_results>' }}{% endif %}
    {{- '\n<result>' ~ message.content ~ '</result>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}{{ '\n</function_results>\n\n' ~ mark }}{% endif %}
  {%- elif message.role == 'assistant' %}
    {%- if keeps_reasoning %}{{ message.reasoning ~ '</think>' }}{% endif %}
    {{- message.content ~ calls_of(message, 'function_calls') ~ '<｜end▁of▁sentence｜>' }}
  {%- else %}
    {{- raise_exception('Invalid role: ' ~ message.role) }}
  {%- endif %}
{%- endfor %}
)jinja";

constexpr std::string_view kDeepSeekV4 = R"jinja(
{%- macro text_of(content) %}
  {%- if content is string %}{{ content }}
  {%- else %}{% for part in content %}{{ ('' if loop.first else '\n\n') ~ part.text }}{% endfor %}
  {%- endif %}
{%- endmacro %}
{%- macro tools_text() %}


## Tools

You have access to a set of tools to help answer the user's question. You can invoke tools by writing a "<｜DSML｜tool_calls>" block like the following:

<｜DSML｜tool_calls>
<｜DSML｜invoke name="$TOOL_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$TOOL_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜tool_calls>

String parameters should be specified as is and set `string="true"`. For all other types (numbers, booleans, arrays, objects), pass the value in JSON format and set `string="false"`.

If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside <think>...</think> BEFORE any tool calls or final response.

Otherwise, output directly after </think> with tool calls or final response.

### Available Tool Schemas

{{ schemas() }}

You MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.
{% endmacro %}
{#- Neighbouring results and messages of the user's are one turn, in which the results have the order of their calls. #}
{%- macro users_turn(turn, ids) %}
  {%- set results = namespace(ranked=[], shown=0) %}
  {%- for message in turn if message.role == 'tool' %}
    {%- set rank = ids.index(message.tool_call_id) if message.tool_call_id in ids else 0 %}
    {%- set results.ranked = results.ranked + [{'rank': rank, 'text': text_of(message.content)}] %}
  {%- endfor %}
  {%- set ordered = results.ranked | sort(attribute='rank') %}
  {%- for message in turn %}
    {{- '<｜User｜>' if loop.first else '\n\n' }}
    {%- if message.role == 'tool' %}
      {{- '<tool_result>' ~ ordered[results.shown].text ~ '</tool_result>' }}
      {%- set results.shown = results.shown + 1 %}
    {%- else %}
      {{- text_of(message.content) }}
    {%- endif %}
  {%- endfor %}
{%- endmacro %}
{%- set is_unsaid = thinking is undefined and enable_thinking is undefined %}
{%- set thinks = (is_unsaid or thinking or enable_thinking) and reasoning_effort != 'none' %}
{%- set keeps_all_reasoning = tools or not drop_thinking | default(true) %}
{%- if tools and 'system' not in messages | map(attribute='role') | list %}
  {%- set messages = [{'role': 'system', 'content': ''}] + messages %}
{%- endif %}
{%- set state = namespace(last_user=-1, turn_begin=0, ids=[], has_shown_tools=false) %}
{%- for message in messages %}
  {%- if message.role in ['user', 'tool', 'developer'] %}{% set state.last_user = loop.index0 %}{% endif %}
{%- endfor %}
{{- '<｜begin▁of▁sentence｜>' }}
{%- if thinks and reasoning_effort == 'max' %}
Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.
You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively decompose the problem into its most fundamental components, trace every causal chain to its root, and resolve the underlying cause rather than any surface symptom.
Do not stop reasoning until you have independently verified the solution from multiple angles and are certain that no assumption remains unchecked and no error remains undiscovered.

{% elif thinks and reasoning_effort not in ['minimal', 'low', 'medium'] %}
Reasoning Effort: Absolute maximum with no shortcuts permitted.
You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.
Explicitly write out your entire deliberation process, documenting every intermediate step, considered alternative, and rejected hypothesis to ensure absolutely no assumption is left unchecked.

{% endif %}
{%- for message in messages %}
  {%- set keeps_reasoning = thinks and (keeps_all_reasoning or loop.index0 >= state.last_user) %}
  {%- set next = 'assistant' if loop.last else loop.nextitem.role %}
  {%- if message.role in ['user', 'tool'] %}
    {%- if next not in ['user', 'tool'] %}{{ users_turn(messages[state.turn_begin:loop.index], state.ids) }}{% endif %}
  {%- elif message.role == 'system' %}
    {{- text_of(message.content) ~ (tools_text() if tools and not state.has_shown_tools else '') }}
    {%- set state.has_shown_tools = true %}
  {%- elif message.role == 'developer' %}
    {{- '<｜User｜>' ~ text_of(message.content) }}
  {%- elif message.role == 'assistant' %}
    {%- if keeps_reasoning %}{{ message.reasoning ~ '</think>' }}{% endif %}
    {{- text_of(message.content) ~ calls_of(message, 'tool_calls') ~ '<｜end▁of▁sentence｜>' }}
    {%- if message.tool_calls %}{% set state.ids = message.tool_calls | map(attribute='id') | list %}{% endif %}
  {%- else %}
    {{- raise_exception('Invalid role: ' ~ message.role) }}
  {%- endif %}
  {%- if message.role not in ['user', 'tool'] %}{% set state.turn_begin = loop.index %}{% endif %}
  {%- if next == 'assistant' and message.role != 'assistant' %}
    {{- '<｜Assistant｜>' ~ ('<think>' if keeps_reasoning else '</think>') }}
  {%- endif %}
{%- endfor %}
)jinja";

}  // namespace

std::optional<std::string> built_in_template(std::string_view name) {
  if (name != "deepseek_v32" && name != "deepseek_v4") return {};
  return std::string(kDsmlMacros).append(name == "deepseek_v4" ? kDeepSeekV4 : kDeepSeekV32);
}

}  // namespace outrider::chat
