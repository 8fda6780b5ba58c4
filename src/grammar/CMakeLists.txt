include(${OUTRIDER_ROOT}/cmake/XGrammar.cmake)
find_package(cereal REQUIRED)

outrider_library(automata
  SOURCES
    automata/byte_network.cpp
    automata/char_set.cpp
    automata/dfa.cpp
    automata/lengths.cpp
    automata/network.cpp
    automata/recognizer.cpp
    automata/regex.cpp
    automata/regex_dfa.cpp
    automata/regex_parser.cpp
    automata/spelling.cpp
    automata/text_automata.cpp
    budget.cpp
  PUBLIC outrider_base
  PRIVATE outrider_text PkgConfig::pcre2)

outrider_library(grammar
  SOURCES
    compiler.cpp
    cursor.cpp
    grammar_cache.cpp
    grammar_text.cpp
    json_rules.cpp
    json_schema.cpp
    matching/distinct_items.cpp
    matching/matcher.cpp
    matching/token_index.cpp
    number_automata.cpp
    scalar_rules.cpp
    schema_check.cpp
    schema_keywords.cpp
    schema_narrowing.cpp
    schema_negation.cpp
    schema_parts.cpp
    string_formats.cpp
    string_grammar.cpp
    structural_tag.cpp
    xgrammar/import.cpp
    xgrammar/parsed_grammar.cpp
    xgrammar/parser_process.cpp
  PUBLIC outrider_automata outrider_base
  PRIVATE outrider_grammar_messages outrider_net outrider_text PkgConfig::pcre2)

outrider_library(grammar_messages SOURCES xgrammar/messages.cpp PRIVATE cereal::cereal)

# Only the program links this, and so XGrammar.
outrider_library(grammar_parser
  SOURCES xgrammar/parser_main.cpp
  PRIVATE outrider_base outrider_grammar_messages xgrammar)
