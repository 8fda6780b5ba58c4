outrider_library(reply
  SOURCES
    call_grammar.cpp call_loop.cpp call_parser.cpp call_syntax.cpp call_writer.cpp channels.cpp choose_parsers.cpp
    declared_types.cpp formats.cpp frame.cpp json_calls.cpp json_text.cpp json_value_reader.cpp mark_quoter.cpp
    misfits.cpp named_call.cpp parameter_types.cpp python_literal.cpp reasoning.cpp scanner.cpp syntax_parser.cpp
    think_tags.cpp token_reader.cpp tool_schema.cpp whole_reply.cpp
    formats/forced.cpp formats/harmony.cpp formats/llama3_json.cpp formats/mistral.cpp
    notations/gemma.cpp notations/json.cpp notations/literal_grammar.cpp notations/python.cpp notations/tags.cpp
    notations/value_grammar.cpp
  PUBLIC outrider_base
  PRIVATE outrider_chat outrider_net outrider_text PkgConfig::pcre2)
