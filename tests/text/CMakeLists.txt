# Driven by the Python tests in this folder, which compare it with tokenizers, Transformers and SentencePiece.
add_executable(tokenizer_probe tokenizer_probe.cpp)
target_link_libraries(tokenizer_probe PRIVATE outrider_text)

add_subdirectory(chat)
add_subdirectory(reply)
