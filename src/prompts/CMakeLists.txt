outrider_library(prompts
  SOURCES entry_reader.cpp json_pieces.cpp prompt_file.cpp record.cpp sample.cpp text_window.cpp
  PUBLIC outrider_base)
