set(jinja_sources
  access.cpp arguments.cpp budget.cpp builtins.cpp evaluator.cpp expression_parser.cpp formatting.cpp globals.cpp
  lexer.cpp loop.cpp numbers.cpp operators.cpp parser.cpp predicates.cpp printing.cpp renderer.cpp scalar_filters.cpp
  sequence_filters.cpp string_methods.cpp strings.cpp syntax.cpp value.cpp)
list(TRANSFORM jinja_sources PREPEND ../jinja/)

outrider_library(chat
  SOURCES
    chat_template.cpp content_format.cpp conversation.cpp harmony_input.cpp json_value.cpp template_files.cpp
    ${jinja_sources}
  PUBLIC outrider_base
  PRIVATE outrider_checkpoint PkgConfig::utf8proc)
