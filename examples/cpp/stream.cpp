// Prints a reply as it is written. Usage: stream MODEL PROMPT
#include <outrider/engine.h>

#include <future>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: stream MODEL PROMPT");
  std::promise<outrider::Finish> ended;
  outrider::Engine engine({.model = argv[1]});
  const outrider::Request request{.prompt = engine.tokenizer().encode(argv[2], true),
                                  .params = {.max_tokens = 12, .temperature = 0}};
  engine.submit(request, [&](const outrider::OutputDelta& delta) {
    std::cout << delta.text << std::flush;
    if (delta.finish) ended.set_value(*delta.finish);
  });
  const outrider::Finish finish = ended.get_future().get();
  if (finish.reason == outrider::FinishReason::kError) throw std::runtime_error(finish.error);
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
