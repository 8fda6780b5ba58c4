outrider_library(reply
  SOURCES
    call_loop.cpp call_parser.cpp call_writer.cpp channels.cpp formats.cpp json_calls.cpp json_text.cpp
    json_value_reader.cpp mark_quoter.cpp named_call.cpp parameter_types.cpp python_literal.cpp reasoning.cpp scanner.cpp
    think_tags.cpp token_reader.cpp
    formats/deepseek.cpp formats/forced.cpp formats/harmony.cpp formats/hermes.cpp formats/llama3_json.cpp
    formats/mistral.cpp formats/phi4_mini_json.cpp formats/pythonic.cpp formats/qwen3_coder.cpp
  PUBLIC outrider_base)
