outrider_library(reply
  SOURCES
    call_parser.cpp call_writer.cpp formats.cpp json_calls.cpp json_text.cpp json_value_reader.cpp mark_filter.cpp
    parameter_types.cpp python_literal.cpp reasoning.cpp scanner.cpp
    formats/forced.cpp formats/hermes.cpp formats/llama3_json.cpp formats/mistral.cpp formats/pythonic.cpp
    formats/qwen3_coder.cpp
  PUBLIC outrider_base)
