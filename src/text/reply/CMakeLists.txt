outrider_library(reply
  SOURCES
    bare_value_grammar.cpp call_grammar.cpp call_loop.cpp call_parser.cpp call_writer.cpp channels.cpp declared_types.cpp
    formats.cpp json_calls.cpp json_text.cpp json_value_reader.cpp mark_quoter.cpp misfits.cpp named_call.cpp
    parameter_types.cpp python_literal.cpp reasoning.cpp scanner.cpp think_tags.cpp token_reader.cpp tool_schema.cpp
    formats/deepseek.cpp formats/forced.cpp formats/harmony.cpp formats/hermes.cpp formats/llama3_json.cpp
    formats/mistral.cpp formats/phi4_mini_json.cpp formats/pythonic.cpp formats/qwen3_coder.cpp
  PUBLIC outrider_base
  PRIVATE outrider_net PkgConfig::pcre2)
