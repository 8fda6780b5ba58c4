outrider_library(chat
  SOURCES chat_template.cpp content_format.cpp conversation.cpp harmony_input.cpp json_value.cpp template_files.cpp
  PUBLIC outrider_jinja
  PRIVATE outrider_checkpoint)
