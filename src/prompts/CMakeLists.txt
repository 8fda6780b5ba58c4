outrider_library(prompts
  SOURCES entry_reader.cpp prompt_file.cpp record.cpp sample.cpp
  PUBLIC outrider_base)
