// The input is a GGUF file, which is read for each of the things that a model needs.
#include "checkpoint/gguf/model_file.h"
#include "fuzz/tensors.h"
#include "fuzz/tokenizers.h"
#include "outrider/chat_template.h"
#include "text/load_tokenizer.h"

namespace outrider::fuzz {

void run(std::string_view input) {
  const std::filesystem::path path = put_file("model.gguf", input);
  const gguf::ModelFile model(path);
  read_all(model.tensors());
  model.config();
  use_tokenizer(*load_tokenizer(path), "<s>ab abé 12\n");
  const ChatTemplate chat_template(path, {}, "auto");
}

}  // namespace outrider::fuzz
