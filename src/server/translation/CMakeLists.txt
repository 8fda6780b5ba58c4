target_sources(outrider_server PRIVATE chat_translation.cpp field_checks.cpp json_values.cpp sectioned_format.cpp)
