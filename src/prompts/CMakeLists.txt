outrider_library(prompts
  SOURCES json_pieces.cpp prompt_file.cpp record.cpp
  PUBLIC outrider_base)
