#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/mailbox.h"

namespace outrider::python {
namespace {

using Entry = std::tuple<TokenId, float, int>;

// On the scale of time.monotonic().
std::optional<double> seconds(std::optional<Clock::time_point> time) {
  if (!time) return {};
  return std::chrono::duration<double>(time->time_since_epoch()).count();
}

// For each position, its own token and then the alternatives.
std::vector<std::vector<Entry>> entries_of(const std::vector<TokenLogprobs>& positions) {
  std::vector<std::vector<Entry>> all;
  for (const auto& [chosen, top] : positions) {
    std::vector<Entry>& entries = all.emplace_back(1, Entry{chosen.token, chosen.logprob, chosen.rank});
    for (const Logprob& other : top) {
      if (other.token != chosen.token) entries.emplace_back(other.token, other.logprob, other.rank);
    }
  }
  return all;
}

}  // namespace

void bind_outputs(nb::module_& module) {
  nb::class_<Finish>(module, "Finish")
      .def_prop_ro("reason", [](const Finish& finish) { return std::string(name_of(finish.reason)); })
      .def_ro("stop_reason", &Finish::stop_reason)
      .def_prop_ro("error", [](const Finish& finish) { return nb::bytes(finish.error.data(), finish.error.size()); })
      .def_prop_ro("first_scheduled", [](const Finish& finish) { return seconds(finish.first_scheduled); })
      .def_prop_ro("finished", [](const Finish& finish) { return seconds(finish.finished); });
  nb::class_<Letter>(module, "Letter")
      .def_ro("key", &Letter::key)
      .def_prop_ro("index", [](const Letter& letter) { return letter.output.index; })
      .def_prop_ro("text", [](const Letter& letter) { return letter.output.text; })
      .def_prop_ro("tokens", [](const Letter& letter) { return letter.output.tokens; })
      .def_prop_ro("logprobs", [](const Letter& letter) { return entries_of(letter.output.logprobs); })
      .def_prop_ro("prompt_logprobs", [](const Letter& letter) { return entries_of(letter.output.prompt_logprobs); })
      .def_prop_ro("hidden_states", [](const Letter& letter) { return as_bytearray(letter.output.hidden_states); })
      .def_prop_ro("pooled", [](const Letter& letter) { return letter.output.pooled; })
      .def_prop_ro("cached_tokens", [](const Letter& letter) { return letter.output.cached_prompt_tokens; })
      .def_prop_ro("finish", [](const Letter& letter) { return letter.output.finish; })
      .def_prop_ro("first_token", [](const Letter& letter) { return seconds(letter.first_token); })
      .def_prop_ro("last_token", [](const Letter& letter) { return seconds(letter.last_token); });
  nb::class_<Inbox>(module, "Inbox")
      .def(nb::init())
      .def("fileno", [](const Inbox& inbox) { return inbox.mailbox->descriptor(); })
      .def("take", [](const Inbox& inbox) { return inbox.mailbox->take(); });
}

}  // namespace outrider::python
