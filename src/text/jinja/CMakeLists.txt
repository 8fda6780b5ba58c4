outrider_library(jinja
  SOURCES
    access.cpp arguments.cpp budget.cpp builtins.cpp evaluator.cpp expression_parser.cpp formatting.cpp globals.cpp
    lexer.cpp loop.cpp numbers.cpp operators.cpp parser.cpp predicates.cpp printing.cpp renderer.cpp scalar_filters.cpp
    sequence_filters.cpp string_methods.cpp strings.cpp syntax.cpp value.cpp
  PUBLIC outrider_base
  PRIVATE PkgConfig::utf8proc)
