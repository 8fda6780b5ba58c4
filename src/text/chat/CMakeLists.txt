outrider_library(chat
  SOURCES
    built_in_templates.cpp chat_template.cpp choose_repairs.cpp content_format.cpp conversation.cpp harmony_input.cpp
    image_marks.cpp json_value.cpp message_values.cpp openai_messages.cpp repairs.cpp template_files.cpp tools_as_text.cpp
    tools_as_typescript.cpp
  PUBLIC outrider_jinja
  PRIVATE outrider_checkpoint)
