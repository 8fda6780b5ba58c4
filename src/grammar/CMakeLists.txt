include(${OUTRIDER_ROOT}/cmake/XGrammar.cmake)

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
  PUBLIC outrider_base
  PRIVATE outrider_grammar_budget outrider_text PkgConfig::pcre2)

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
    xgrammar_import.cpp
  PUBLIC outrider_automata outrider_base
  PRIVATE outrider_net outrider_text xgrammar PkgConfig::pcre2)
# Only the import reads XGrammar's own headers.
set_source_files_properties(xgrammar_import.cpp PROPERTIES COMPILE_OPTIONS "${xgrammar_internals}")

outrider_library(xgrammar_log SOURCES xgrammar_log.cpp PRIVATE outrider_base)
outrider_library(grammar_budget SOURCES budget.cpp PRIVATE outrider_base)
target_link_libraries(xgrammar INTERFACE outrider_grammar_budget outrider_xgrammar_log)
