include(${OUTRIDER_ROOT}/cmake/XGrammar.cmake)

outrider_library(grammar
  SOURCES
    cursor.cpp
    grammar_cache.cpp
    json_schema.cpp
    schema_check.cpp
    schema_narrowing.cpp
    translate.cpp
    xgrammar_log.cpp
  PUBLIC outrider_base
  PRIVATE xgrammar PkgConfig::pcre2)
