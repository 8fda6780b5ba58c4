#include "cli/talk/prompt_reader.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <new>
#include <string_view>

#include "cli/signals.h"
#include "cli/talk/paste_mode.h"
#include "cli/terminal.h"

namespace outrider::cli {
namespace {

constexpr int kHistoryLines = 1000;
constexpr std::string_view kFence = R"(""")";

constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

// Bound to the mark that begins a paste. Its line ends and tabs are text, not keys.
unsigned char insert_paste(EditLine* editor, wint_t /*key*/) {
  std::wstring text;
  // The editor has the terminal swap CR and LF, so CRLF arrives backwards.
  for (wchar_t last = 0, c = 0; !text.ends_with(kPasteEnd); last = c) {
    if (el_wgetc(editor, &c) != 1) return CC_ERROR;
    if (c != 0 && (c != L'\r' || last != L'\n')) text += c == L'\r' ? L'\n' : c;
  }
  text.resize(text.size() - kPasteEnd.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

}  // namespace

// It draws on standard error, so that standard output holds only replies.
class PromptReader::Editor {
 public:
  Editor() : history_(history_init(), history_end), editor_(el_init("outrider", stdin, stderr, stderr), el_end) {
    if (!history_ || !editor_) throw std::bad_alloc();
    history(history_.get(), &event_, H_SETSIZE, kHistoryLines);
    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_PROMPT, show_prompt);
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_wset(editor_.get(), EL_ADDFN, L"insert-paste", L"Insert a bracketed paste", insert_paste);
    el_source(editor_.get(), nullptr);
    // After ~/.editrc, whose `bind -v` unbinds all.
    el_set(editor_.get(), EL_BIND, "\\e[200~", "insert-paste", nullptr);
  }

  // Ctrl-C discards what has been typed.
  std::optional<std::string> read() {
    if (!paste_mode_) paste_mode_.emplace();
    const SignalCatcher ctrl_c({SIGINT});
    std::optional<std::string> prompt = read_lines();
    // What is typed or pasted during the reply then waits for the editor, unseen and whole.
    el_set(editor_.get(), EL_PREP_TERM, 1);
    if (prompt) return prompt;
    print_note(ctrl_c.caught() ? "\nCtrl-D ends the conversation." : "");
    return ctrl_c.caught() ? std::optional<std::string>("") : std::nullopt;
  }

 private:
  static const char* show_prompt(EditLine* editor) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return static_cast<Editor*>(self)->prompt_;
  }

  std::optional<std::string> read_lines() {
    std::optional<std::string> text = read_line("> ");
    if (!text || !text->starts_with(kFence)) return text;
    // A paste may end with a line break, or merely begin with a docstring.
    if (text->find(kFence, kFence.size()) != std::string::npos) {
      text->resize(text->find_last_not_of('\n') + 1);
      if (text->find('\n') != std::string::npos && !text->ends_with(kFence)) return text;
    }
    text->erase(0, text->starts_with(std::string(kFence) + '\n') ? kFence.size() + 1 : kFence.size());
    while (!text->ends_with(kFence)) {
      const std::optional<std::string> line = read_line(". ");
      if (!line) return std::nullopt;
      *text += (text->empty() ? "" : "\n") + *line;
    }
    text->resize(text->size() - kFence.size());
    if (text->ends_with('\n')) text->pop_back();
    return text;
  }

  std::optional<std::string> read_line(const char* prompt) {
    prompt_ = prompt;
    int size = 0;
    const char* typed = el_gets(editor_.get(), &size);
    if (typed == nullptr) return std::nullopt;
    std::string line(typed);
    if (line.ends_with('\n')) line.pop_back();
    if (!line.empty()) history(history_.get(), &event_, H_ENTER, line.c_str());
    return line;
  }

  std::unique_ptr<History, decltype(&history_end)> history_;
  std::unique_ptr<EditLine, decltype(&el_end)> editor_;
  HistEvent event_{};
  const char* prompt_ = "";
  std::optional<PasteMode> paste_mode_;  // From the first prompt on.
};

PromptReader::PromptReader() {
  if (isatty(STDIN_FILENO) == 0) {
    pipe_.emplace(STDIN_FILENO, "the piped input");
    return;
  }
  // In the C locale, which containers have, the editor would drop every character beyond ASCII.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  editor_ = std::make_unique<Editor>();
}

PromptReader::~PromptReader() = default;

std::optional<std::string> PromptReader::read_piped_line() {
  std::size_t end = pending_.find('\n');
  for (std::string piece; end == std::string::npos && !(piece = pipe_->read_piece()).empty();) {
    piece = line_ends_.as_line_feeds(piece);
    pending_ += piece;
    end = pending_.find('\n', pending_.size() - piece.size());
  }
  if (pending_.empty()) return std::nullopt;
  std::string line = pending_.substr(0, end);
  pending_.erase(0, line.size() + 1);
  return line;
}

std::optional<std::string> PromptReader::next() {
  while (true) {
    std::optional<std::string> prompt = editor_ ? editor_->read() : read_piped_line();
    if (!prompt || prompt->find_first_not_of(" \t\n") != std::string::npos) return prompt;
  }
}

}  // namespace outrider::cli
