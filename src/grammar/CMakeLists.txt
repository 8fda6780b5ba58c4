include(${OUTRIDER_ROOT}/cmake/XGrammar.cmake)

outrider_library(grammar
  SOURCES
    compiler.cpp
    cursor.cpp
    grammar_cache.cpp
    json_schema.cpp
    schema_check.cpp
    schema_keywords.cpp
    schema_narrowing.cpp
    string_pattern.cpp
  PUBLIC outrider_base
  PRIVATE outrider_text xgrammar PkgConfig::pcre2)

outrider_library(xgrammar_log SOURCES xgrammar_log.cpp PRIVATE outrider_base)
outrider_library(grammar_budget SOURCES budget.cpp PRIVATE outrider_base)
target_link_libraries(xgrammar INTERFACE outrider_grammar_budget outrider_xgrammar_log)
